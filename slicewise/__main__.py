import sys

from slicewise.cli.entry import main

sys.exit(main())
