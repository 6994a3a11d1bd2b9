import sys

from tensmith.cli import main

sys.exit(main(program="python -m tensmith"))
