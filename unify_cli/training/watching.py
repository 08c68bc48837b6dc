"""Following a training as it goes: a callback, and TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from unify_cli.training.trainer import Checkpoint

Watch = Callable[[Checkpoint], object]  # is shown each point of the learning curve, and returns False to stop


@contextmanager
def with_tensorboard(
    setting: bool | Path, usual: Callable[[], Path], watch: Watch | None = None
) -> Iterator[Watch | None]:
    """`watch`, and if the key `tensorboard` asks for it, a record of each checkpoint in that folder or the `usual`."""
    if not setting:
        yield watch
        return
    from torch.utils.tensorboard import SummaryWriter  # an optional extra

    def record(checkpoint: Checkpoint) -> object:
        writer.add_scalar("validation/cost", checkpoint.validation_cost, checkpoint.steps)
        writer.add_scalar("validation/failure_rate", checkpoint.failure_rate, checkpoint.steps)
        writer.add_scalar("time/seconds", checkpoint.seconds, checkpoint.steps)
        writer.flush()
        return watch(checkpoint) if watch else None

    with SummaryWriter(str(setting if isinstance(setting, Path) else usual())) as writer:
        yield record
