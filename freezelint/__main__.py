import sys

from freezelint.cli import main

sys.exit(main())
