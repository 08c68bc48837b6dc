"""Help texts. The choices of each group are listed from the shipped configs, so they cannot go out of date."""

from unify_cli.locations import CONF

COMMANDS = {
    "train": "train a policy, compare it with the baselines, and write tables and plots",
    "tune": "search a trainer's settings on validation data, and run the winner",
    "evaluate": "score a saved policy on other data or settings",
    "decide": "make decisions for new observations",
    "size": "compare battery sizes for a site, and write a quote",
    "report": "compare all runs below a folder",
    "reproduce": "regenerate the paper's figures and tables",
    "check": "examine the data and the model, without training",
}
GROUPS = ("use_case", "mode", "trainer", "model", "data", "plant", "preset", "experiment")

_DATA = """\
  data.dir=DIR       the authors' folder, with data=paper
  data.path=FILE     your CSV, with data=csv; WSMC also needs data.sets=FILE
  data.split=        random, chronological, per-instance; for the EMS also weeks, months
  baselines=[...]    such as oracle, myopic, constant, pto and saa; `unify check` lists all that apply
  output_dir=DIR     by default a new folder under outputs/
  --config-dir DIR   where your own use_case/, experiment/ and group files are"""
_DETAILS = {
    "train": f"""\
{{groups}}
{_DATA}
  scenarios=K, seed=N, data.seed=N, budget=X (multiplies the training steps)
  start_from=RUN     go on from that run's policy
  tensorboard=true   write the learning curve for TensorBoard
  --cfg job          print every key with its value, and train nothing
  -m                 sweep over values that are separated by commas

Examples:
  unify train use_case=ems mode=sequential
  unify train -m mode=sequential,all-at-once seed=0,1,2 output_dir=outputs/sweep""",
    "tune": """\
  The keys of `unify train`. Those with several values are searched; with none, the trainer's own are.
  KEY=a,b,c          one of these, as is choice(a,b,c)
  KEY='range(1,9)'   a whole number from 1 to 8
  KEY='interval(0,1)', KEY='tag(log,interval(1e-4,1e-1))'
  trials=N           how many settings to try; 30 by default
  workers=N          trials at a time; by default one for each core
  output_dir=DIR     repeat the command with the same one to resume, or to add trials

Example:
  unify tune use_case=wsmc trainer.learning_rate='tag(log,interval(1e-4,1e-1))' trials=20 output_dir=outputs/search""",
    "evaluate": f"""\
  run=DIR            the run that holds the policy
{{data}}
  data.noise=X       more forecast noise
  plant.KEY=VALUE    another battery or tariff
{_DATA}

Example:
  unify evaluate run=outputs/first data.seed=1 data.noise=0.05""",
    "decide": """\
  run=DIR            the run that holds the policy
  input=FILE         EMS: recent measurements and today's prices. WSMC: rows of features
  output=FILE        where the decisions go: CSV, or JSON for a name that ends in .json

For a site:
  now=clock          or a time; by default the end of the newest reading
  plant.initial_level_kwh=X   the level now, unless the readings have level_kwh or soc
  plant.initial_peak_kw=X     with a peak charge, the month's peak so far; by default from the readings
  data.SERIES.path=FILE       a series in a file of its own, such as the price
  max_age_minutes=360         older readings are refused
  plan_hours=48               how far the expected plan may reach

Example:
  unify decide run=outputs/site input=today.csv output=plan.csv plant.initial_level_kwh=80""",
    "size": """\
  plant.capacity_kwh=A,B,C    the sizes to compare
  plant.power_kw=A,B          each is tried with each capacity; by default, the capacity over hours=2
  capital.per_kwh=X           the cost, with any capital.per_kw and capital.fixed
  capital.years=15, capital.discount_rate=0.05, capital.upkeep=0, capital.fade=0
  plant.currency=EUR, plant.site_name=TEXT
  output_dir=DIR     for sizing.html, sizes.csv and each size's run
  and the data and plant keys of `unify train`

Example:
  unify size data=csv data.path=site.csv plant.capacity_kwh=5,10,15 capital.per_kwh=450 plant.currency=EUR""",
    "report": """\
  dir=DIR            the folder with the runs; report.csv, .md, .tex and .html go there
  output_dir=DIR     another place for them

Example:
  unify report dir=outputs/sweep""",
    "reproduce": """\
  only=[...]         fig4, fig5, fig6, fig7, fig8, fig9, fig10, fig11, table8, table9
  preset=            default, quick
  data.dir=DIR       the authors' folder; without it the EMS days are generated
  output_dir=DIR     repeat the command with the same one to resume or redraw
  ems.KEY, wsmc.KEY  the budgets in conf/reproduce/

Example:
  unify reproduce only=[fig6,table9] preset=quick output_dir=outputs/paper""",
    "check": f"""\
{{groups}}
{_DATA}

Example:
  unify check data=csv data.path=site.csv""",
}


def help_text(command: str | None) -> str:
    """The help of a command, or of `unify` itself."""
    if command is None:
        listed = "\n".join(f"  {name:<10} {purpose}" for name, purpose in COMMANDS.items())
        return (
            "Learn decision policies that never break a constraint.\n\nUsage: unify COMMAND [key=value ...]\n\n"
            f"{listed}\n\nExample:\n  unify train use_case=ems mode=sequential\n\n"
            "`unify COMMAND --help` lists its keys."
        )
    choices = {group: ", ".join(sorted(path.stem for path in (CONF / group).glob("*.yaml"))) for group in GROUPS}
    lines = {group: f"  {group + '=':<18} {names}" for group, names in choices.items()}
    details = _DETAILS[command].format(groups="\n".join(lines.values()), data=lines["data"])
    return f"unify {command}: {COMMANDS[command]}.\n\nUsage: unify {command} [key=value ...]\n\n{details}"
