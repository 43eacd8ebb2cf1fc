"""`slicewise completion`: the script by which a shell completes our commands and flags."""

from argparse import Namespace

from argcomplete.shell_integration import shellcode


def run(args: Namespace) -> int:
    print(shellcode(["slicewise", "kubectl-slicewise"], shell=args.shell))
    return 0
