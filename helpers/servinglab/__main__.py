import sys

from servinglab.cli import main

sys.exit(main())
