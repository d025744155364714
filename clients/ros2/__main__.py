"""The command `python -m tomd.clients.ros2`, which runs the bridge where only the client is installed."""

import argparse
import sys

from tomd.clients.address import LOCAL, Address
from tomd.clients.errors import TomdError, first_error
from tomd.clients.ros2.options import Options, add_options


def main() -> None:
    parser = argparse.ArgumentParser("python -m tomd.clients.ros2", description="Bridges tomd and ROS 2.")
    parser.add_argument("--broker", default=LOCAL, metavar="URL", help="tomd's broker (default: %(default)s)")
    parser.add_argument("--ca-file", metavar="FILE", help="the authority that signed an mqtts:// broker's certificate")
    add_options(parser)
    arguments = parser.parse_args()
    try:
        broker = Address.parse(arguments.broker, ca_file=arguments.ca_file)
    except ValueError as error:
        parser.error(str(error))
    try:
        from tomd.clients.ros2 import bridge

        bridge.run(broker, Options.of(arguments))
    except KeyboardInterrupt:
        sys.exit(130)
    except ModuleNotFoundError as error:
        sys.exit(
            f"tomd: the bridge needs {error.name}; install the client with its extra: pip install './clients[ros]'"
        )
    except Exception as raised:
        if isinstance(cause := first_error(raised), TomdError):
            sys.exit(f"tomd: {cause}")
        raise


if __name__ == "__main__":
    main()
