import sys

from unify_cli.commands.main import main

sys.exit(main())
