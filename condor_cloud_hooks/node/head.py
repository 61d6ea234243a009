"""The user data of a pool host that release 0.1.0 launched cannot be changed, and runs this module at every boot."""

from .pool_host import main

if __name__ == "__main__":
    main()
