"""Every command and option of condor_cloud."""

from argparse import SUPPRESS, ArgumentParser
from pathlib import Path
from typing import Any

from .. import __version__, clouds
from ..annex import ROLES
from ..ledger.budget import Scope
from . import values

_DEFAULT_TYPE = clouds.DEFAULT.default_type_help
_OFFERS = "CSV: instance_type,cpus,memory_mib,gpus,arch,price"


def build_parser(kind: type[ArgumentParser] = ArgumentParser) -> ArgumentParser:
    parser = kind(
        prog="condor_cloud",
        description="Run EC2 instances as a named annex of an HTCondor pool.",
        epilog="Durations are seconds, or carry a unit: 90s, 15m, 1.5h, 2d. condor_annex's flags work too.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add in (
        _annex_commands,
        _scaling_commands,
        _money_commands,
        _checkpoint_commands,
        _account_commands,
        _pool_commands,
        _machine_commands,
    ):
        add(commands)
    return parser


def _annex_commands(commands: Any) -> None:
    create = _command(commands, "create", "annexes:create", "start an annex, or add to one", regional=True, name=True)
    amount = create.add_mutually_exclusive_group(required=True)
    amount.add_argument("--count", type=values.amount, metavar="N", help="instances to start")
    amount.add_argument(
        "--cpus", type=values.amount, metavar="N", help="CPUs to start, on as many instances as that takes"
    )
    _launch_options(create, _DEFAULT_TYPE)
    _budget_options(create)
    create.add_argument("--dry-run", action="store_true", help="check and show the plan, and start nothing")
    _yes(create)
    create.add_argument("--wait", action="store_true", help="show the nodes joining, and why one does not")

    status = _command(commands, "status", "status:status", "show each instance's state, lease and cost", regional=True)
    status.add_argument("name", nargs="?", type=values.name, metavar="NAME", help="default: all your annexes")
    status.add_argument("--json", action="store_true", help="print JSON")
    status.add_argument("--watch", action="store_true", help="repeat until Ctrl-C")

    extend = _command(commands, "extend", "annexes:extend", "move an annex's lease", regional=True, name=True)
    extend.add_argument("--duration", type=values.duration, required=True, metavar="D", help="the lease left, from now")

    off = _command(commands, "off", "annexes:off", "ask jobs to leave, then end the annex", regional=True, name=True)
    how = off.add_mutually_exclusive_group()
    how.add_argument("--drain", action="store_true", help="let running jobs finish; each node then ends itself")
    how.add_argument("--now", action="store_true", help="terminate without waiting")
    web = _command(commands, "web", "web:serve", "serve a page and metrics of the annexes, on loopback", regional=True)
    web.add_argument("--port", type=values.limit, default=0, help="default: any free one")
    web.add_argument("--token-file", type=Path, metavar="FILE", help="also write the token there, for Prometheus")
    for command in (status, extend, off, web):
        command.add_argument("--user", type=values.launcher, help="whose annex it is (default: yours)")

    bundle = _command(commands, "bundle", "annexes:write_bundle", "write a bundle for your own launch tools")
    bundle.add_argument("file", type=Path, metavar="FILE", help="where to write it; it holds a token")
    bundle.add_argument("--max-duration", type=values.duration, default="7d", metavar="D", help="the token's life (7d)")
    _config_dir(bundle)


def _scaling_commands(commands: Any) -> None:
    plan = _command(commands, "plan", "plan:plan", "show the cheapest machines for a queue", regional=True)
    plan.add_argument("--jobs", type=Path, metavar="FILE", help="output of condor_q -json (the pool's annex jobs)")
    plan.add_argument("--offers", type=Path, metavar="FILE", help=_OFFERS)
    plan.add_argument(
        "--history", type=Path, metavar="FILE", help="run times, from condor_history -json (the ledger's)"
    )
    plan.add_argument("--spot", action="store_true", help="without --offers: use spot prices")
    _limit_options(plan, "no limit")
    plan.add_argument("--json", action="store_true", help="print JSON")

    auto = _command(commands, "autoscale", "autoscale:autoscale", "launch nodes as jobs wait", regional=True, name=True)
    _autoscaler_options(auto, f"{values.DEFAULT_HOURLY_COST}, unless another limit is given")
    auto.add_argument("--resume", action="store_true", help="end every back-off as it starts")
    auto.add_argument("--check", action="store_true", help="check the options against the cloud, and stop")
    auto.add_argument("--once", action="store_true", help="make one pass")
    auto.add_argument("--dry-run", action="store_true", help="explain one pass, and change nothing")
    auto.add_argument("--yes", action="store_true", help=SUPPRESS)

    simulate = _command(commands, "simulate", "simulate:simulate", "show what past jobs would have cost", regional=True)
    add = simulate.add_argument
    add("--trace", type=Path, required=True, metavar="FILE", help="output of condor_history -json, or CSV")
    add("--offers", type=Path, metavar="FILE", help=_OFFERS)
    add("--boot", type=values.duration, default="90s", metavar="D", help="from a launch until the node joins (90s)")
    add("--cycle", type=values.duration, default="20s", metavar="D", help="the pool's NEGOTIATOR_CYCLE_DELAY (20s)")
    _autoscaler_options(simulate, "no limit")
    shown = simulate.add_mutually_exclusive_group()
    shown.add_argument("--draw", action="store_true", help="also draw the nodes and the queue over time")
    shown.add_argument("--json", action="store_true", help="print JSON, with every node and run")

    for word, summary in (
        ("pause", "stop an autoscaler's launches, and let its jobs run on"),
        ("resume", "let an autoscaler launch again, after pause, off or back-off"),
    ):
        steer = _command(commands, word, f"steering:{word}", summary, regional=True, name=True)
        steer.add_argument("--user", type=values.launcher, help="whose annex it is (default: yours)")

    why = _command(commands, "why", "why:why", "say why a job is not running on an annex")
    why.add_argument("job", type=values.job_or_cluster, metavar="JOB", help="such as 12.0, or 12 for a cluster")


def _autoscaler_options(command: ArgumentParser, hourly_cost: str) -> None:
    _launch_options(command, "the usual families", None)
    _limit_options(command, hourly_cost)
    _budget_options(command)
    add = command.add_argument
    add("--total-cpus", type=values.limit, metavar="N", help="keep all instances of the region under this")
    add(
        "--max-wait",
        type=values.max_wait,
        default="10m",
        metavar="D",
        help="a job may wait this long to save money (10m)",
    )
    add("--burst-after", type=values.duration, default="0", metavar="D", help="ignore younger jobs (0)")
    add("--constraint", type=values.expression, default="", metavar="EXPR", help="buy only for such jobs")


def _money_commands(commands: Any) -> None:
    spend = _command(commands, "spend", "spend:spend", "show what was spent, and by whom")
    add = spend.add_argument
    add("name", nargs="?", type=values.name, metavar="NAME", help="default: every annex")
    add("--since", type=values.moment, metavar="WHEN", help="a date or a time in UTC, or a duration back from now")
    add("--until", type=values.moment, metavar="WHEN", help="likewise; a date includes its whole day")
    add("--month", type=values.month, metavar="MONTH", help="such as 2030-01, or this or last")
    views = ("annex", "owner", "group", "type", "day", "job")
    add("--by", type=str.lower, choices=views, default="", help="default: by annex and owner")
    add("--json", action="store_true", help="print JSON")
    add("--region", help=SUPPRESS)  # The ledger has every region.

    budget = _command(commands, "budget", "budget:budget", "show or set an annex's budgets", regional=True, name=True)
    _budget_options(budget)
    budget.add_argument("--move-here", action="store_true", help="keep them in this ledger, and no longer in another")
    budget.add_argument("--json", action="store_true", help="print JSON")


def _budget_options(command: ArgumentParser) -> None:
    for option, scope, form, what in (
        (
            "--budget",
            Scope.ANNEX,
            "X[/PERIOD]",
            "dollars in all, or for each day, week or month; kept until given again",
        ),
        ("--owner-budget", Scope.OWNER, "[NAME=]X[/PERIOD]", "likewise for each owner's jobs, or one's; repeatable"),
        ("--group-budget", Scope.GROUP, "[NAME=]X[/PERIOD]", "likewise for accounting groups"),
    ):
        read = values.budget_of(scope)
        command.add_argument(option, dest="budgets", type=read, action="append", default=[], metavar=form, help=what)


def _checkpoint_commands(commands: Any) -> None:
    show = _command(commands, "checkpoints", "checkpoints:list_stored", "list the checkpoint store by job and size")
    show.add_argument("--prune", action="store_true", help="delete the files of jobs that have left the queue")
    show.add_argument("--json", action="store_true", help="print JSON")
    actions = show.add_subparsers(title="commands", metavar="COMMAND")
    grant = _command(actions, "grant", "checkpoints:grant", "give a user a key to the store (as root)", regional=True)
    grant.add_argument("user", type=values.launcher, metavar="USER")
    grant.add_argument("--key-file", type=Path, metavar="FILE", help="an AWS credentials file (a new IAM key)")
    rollback = _command(
        actions, "rollback", "checkpoints:rollback", "drop a held job's newest checkpoint, and release it"
    )
    rollback.add_argument("job", type=values.job_id, metavar="CLUSTER.PROCESS")


def _limit_options(command: ArgumentParser, hourly_cost: str) -> None:
    add = command.add_argument
    add("--max-instances", type=values.limit, metavar="N", help="(no limit)")
    add("--max-cpus", type=values.limit, metavar="N", help="(no limit)")
    add("--max-hourly-cost", type=values.dollars, metavar="X", help=f"in dollars ({hourly_cost})")


def _launch_options(command: ArgumentParser, default_type: str, idle: str | None = "15m") -> None:
    add = command.add_argument
    add("--duration", type=values.duration, default="50m", metavar="D", help="the lease (50m)")
    add("--max-duration", type=values.duration, metavar="D", help="no extension goes past this (7d, or the lease)")
    add(
        "--idle",
        type=values.duration,
        default=idle,
        metavar="D",
        help=f"a node ends after this long without a job ({idle or 'as soon as that saves money'})",
    )
    _machine_options(command, default_type)
    add("--spot", action="store_true", help="use spot instances")
    owners = command.add_mutually_exclusive_group()
    owners.add_argument(
        "--owner", type=values.users, action="extend", metavar="USERS", help="whose jobs may run (yours)"
    )
    owners.add_argument("--no-owner", action="store_true", help="let anyone's jobs run")
    _config_dir(command)
    add("--user-data", type=Path, metavar="FILE", help="a script or cloud-config to run before HTCondor starts")
    add(
        "--tag", type=values.tag, action="append", default=[], metavar="KEY=VALUE", help="a tag of your own; repeatable"
    )


def _machine_options(command: ArgumentParser, default_type: str) -> None:
    add = command.add_argument
    add("--instance-type", type=values.types, action="extend", metavar="TYPES", help=f"one or several ({default_type})")
    add("--image", metavar="AMI", help="an image id, or an SSM parameter that holds one (current Debian 13)")
    add("--key-name", metavar="KEY", help="an EC2 key pair, for SSH")
    add("--disk", type=values.disk, metavar="GIB", help="the disk's size (10 GiB, and 10 for each CPU)")


def _account_commands(commands: Any) -> None:
    setup = _command(commands, "setup", "account:setup", "prepare a region of an AWS account", regional=True)
    setup.add_argument(
        "--user", type=values.launcher, action="append", help="a launching user (default: you); repeatable"
    )
    clouds.DEFAULT.add_setup_options(setup)

    check = _command(commands, "check", "account:check", "check the account and the pool", regional=True)
    check.add_argument("--live", action="store_true", help="also run one job on one node, for about a cent")
    check.add_argument("--count", type=values.amount, default=1, metavar="N", help="instances to find quota for (1)")
    check.add_argument("--spot", action="store_true", help="check for spot instances")
    _machine_options(check, _DEFAULT_TYPE)

    _yes(_command(commands, "teardown", "account:teardown", "delete what setup made in a region", regional=True))


def _pool_commands(commands: Any) -> None:
    pool = _command(commands, "pool", "", "run a pool's central manager and access point on an instance")
    actions = pool.add_subparsers(title="commands", metavar="COMMAND", required=True)
    create = _command(
        actions, "create", "pool_host:create", "start a pool, or restart a stopped one", regional=True, name=True
    )
    create.add_argument(
        "--duration", type=values.duration, required=True, metavar="D", help="it stops after this, or never"
    )
    _machine_options(create, _DEFAULT_TYPE)
    off = _command(
        actions, "off", "pool_host:off", "stop a pool's instance, and keep its queue", regional=True, name=True
    )
    off.add_argument("--delete", action="store_true", help="terminate it, with its queue and files")
    for command in (create, off):
        _yes(command)


def _machine_commands(commands: Any) -> None:
    install = _command(commands, "install", "machine:install", "put the drop-ins and hooks on this machine (as root)")
    install.add_argument("roles", nargs="+", type=values.role, metavar="ROLE", help=", ".join(ROLES))
    uninstall = _command(commands, "uninstall", "machine:uninstall", "take them away again (as root)")
    uninstall.add_argument("roles", nargs="*", type=values.role, metavar="ROLE", help="default: every role")
    _command(commands, "doctor", "machine:doctor", "check this machine's install, and say how to mend it")
    completion = _command(commands, "completion", "completion:completion", "print a shell's completion script")
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"))
    _command(commands, "manual", "manual:manual", "print the man page")


def _command(
    commands: Any, word: str, handler: str, summary: str, regional: bool = False, name: bool = False
) -> ArgumentParser:
    added: ArgumentParser = commands.add_parser(word, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    added.set_defaults(handler=handler)
    if name:
        added.add_argument("name", type=values.name, metavar="NAME")
    if regional:
        added.add_argument("--region", help="default: that of your AWS settings")
    return added


def _yes(command: ArgumentParser) -> None:
    command.add_argument("--yes", action="store_true", help="do not ask")


def _config_dir(command: ArgumentParser) -> None:
    command.add_argument("--config-dir", type=Path, metavar="DIR", help="HTCondor config files for the nodes")
