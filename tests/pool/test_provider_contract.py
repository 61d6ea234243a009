"""What every provider has to do. Nothing here knows a cloud: simulated_clouds.py has a class for each."""

import os
import re
import secrets
import subprocess
import sys
import time
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

import pytest

from condor_cloud_hooks import clouds
from condor_cloud_hooks.annex import AnnexError, Tag, format_time
from condor_cloud_hooks.clouds import errors, storage
from condor_cloud_hooks.clouds.instance import EndCause, InstanceState
from condor_cloud_hooks.clouds.order import Order
from condor_cloud_hooks.clouds.preflight import Endpoint, PoolEndpoints
from condor_cloud_hooks.clouds.request import Request
from condor_cloud_hooks.clouds.storage import Mark
from testcloud.waiting import wait_for
from tests.pool.simulated_clouds import SIMULATIONS, setup_options

pytestmark = pytest.mark.xdist_group("provider-contract")
OURS = {Tag.POOL: "cm", Tag.LAUNCHED_BY: "alice", Tag.NAME: "a"}


def find_pool():
    return PoolEndpoints([Endpoint("the collector", "cm", 9618, (ip_address("198.51.100.7"),), "KNOB")], [])


@pytest.fixture(scope="module", params=clouds.CLOUDS, ids=lambda cloud: cloud.name)
def set_up(request):
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulation = SIMULATIONS[request.param.name](monkeypatch)
        provider = request.param.connect(None, None)
        assert provider.bundles("alice", "cm", "a") == []
        provider.set_up(["alice", "bob"], setup_options(request.param), print, print)
        with provider.validate(Request("a", types=[simulation.small_type]), "alice", find_pool) as checks:
            checks.require_all()
        yield simulation, provider, checks
        simulation.close()


@pytest.fixture
def simulation(set_up):
    set_up[0].reset()
    return set_up[0]


@pytest.fixture
def provider(set_up, simulation):
    return set_up[1]


@pytest.fixture
def order(set_up):
    def order(amount=1, tags=OURS):
        checks = set_up[2]
        tags = {**tags, Tag.LEASE_EXPIRES: format_time(time.time() + 600)}
        return Order(secrets.token_hex(12), checks.offers(), checks.placement(), amount, False, False, tags, b"#!")

    return order


def test_launched_instances_are_listed_whole(simulation, provider, order):
    placed = order(5)
    started, (offer,) = provider.launch(placed), placed.offers
    listed = provider.instances(OURS)
    assert {each.id: each.type for each in listed} == started.types
    assert list(started.types.values()) == [simulation.small_type] * 5
    for each in listed:
        assert (each.alive, each.cpus, each.spot, each.end_cause) == (True, offer.type.cpus, False, None)
        assert placed.tags_for(offer).items() <= each.tags.items()
        assert (each.zone in offer.zones, each.launched_at) == (True, pytest.approx(time.time(), abs=120))
        assert re.fullmatch(clouds.INSTANCE_ID_PATTERN, each.id)


def test_id_pattern_cannot_stand_for_a_host_or_another_users_node(provider, order):
    (id,) = provider.launch(order()).types
    forged = ["", "worker", *(f"{id}{mark}x" for mark in '.@"&'), f"x@{id}"]
    assert [name for name in forged if re.fullmatch(clouds.INSTANCE_ID_PATTERN, name)] == []


def test_order_by_cpus_counts_cpus(provider, order):
    placed = replace(order(5), by_cpus=True)
    assert 5 <= placed.amount_of(provider.launch(placed).types) < 5 + placed.offers[0].type.cpus


def test_repeated_order_starts_nothing_more(simulation, provider, order):
    simulation.lose_the_launchs_reply()
    placed = order(2)
    first = provider.launch(placed)
    assert (provider.launch(placed).types, simulation.count_instances()) == (first.types, 2)


def test_shortfall_says_whether_capacity_or_quota_ran_out(simulation, provider, order):
    simulation.leave_capacity_for(1)
    short = provider.launch(order(3))
    assert (len(short.types), errors.NoCapacity in map(type, short.errors)) == (1, True)
    simulation.reset()
    simulation.set_cpu_quota(2 * order().offers[0].type.cpus)
    short = provider.launch(order(3))
    assert (len(short.types), errors.OverQuota in map(type, short.errors)) == (2, True)


def test_validation_creates_nothing_and_refuses_what_cannot_start(simulation, provider):
    simulation.set_cpu_quota(1)
    for user, cause in (("alice", "quota"), ("stranger", "setup")):
        request = Request("a", types=[simulation.small_type])
        with provider.validate(request, user, find_pool) as checks, pytest.raises(AnnexError, match=cause):
            checks.require_all()
    assert simulation.count_instances() == 0


def test_offers_are_priced_with_their_disks(simulation, provider):
    types = [simulation.small_type, simulation.large_type]
    market = provider.offers(Request("a", types=types, spot=True), "alice", find_pool)
    assert list(market.types.values()) == provider.instance_types(types)
    small, roomy = market.offer(types[0], 20), market.offer(types[0], 200)
    assert 0 <= small.price <= small.highest_price <= roomy.highest_price


def test_plan_quotes_the_types_that_an_autoscaler_would_buy(provider):
    quoted = {kind.name: kind for kind in provider.price_list(spot=False).types}
    stock = provider.offers(Request("a"), "alice", find_pool)
    bought = dict(stock.types)
    for image in stock.images.values():
        bought |= provider.offers(Request("a", image=image.id), "alice", find_pool).types
    assert quoted == bought


def test_tags_match_exactly(simulation, provider, order):
    mine = provider.launch(order()).types
    for other in ({Tag.NAME: "A"}, {Tag.NAME: "ab"}, {Tag.LAUNCHED_BY: "bob"}):
        provider.launch(order(tags=OURS | other))
    stranger = simulation.add_strangers_instance()
    assert [each.id for each in provider.instances(OURS)] == list(mine)
    assert provider.instances({Tag.NAME: "*"}) == []
    running = {each.id for each in provider.running_instances()}
    assert (len(running), stranger in running) == (5, True)


def test_changes_reach_only_the_ids_given_and_pass_over_unknown_ones(simulation, provider, order):
    first, second = provider.launch(order(2)).types
    provider.set_tag([], Tag.STOP, "evict")
    provider.terminate([])
    provider.set_tag([first, simulation.unknown_id], Tag.STOP, "drain")
    for _ in range(2):
        provider.terminate([second, simulation.unknown_id])
    listed = provider.instances_by_id([first, second, simulation.unknown_id])
    assert {each.id: (each.tags.get(Tag.STOP), each.exists) for each in listed} == {
        first: ("drain", True),
        second: (None, False),
    }
    assert provider.instances_by_id([]) == []


def test_ended_instance_is_found_by_id_with_its_cause(simulation, provider, order):
    causes = dict(zip(provider.launch(order(3)).types, EndCause, strict=False))
    ends = {
        EndCause.POWERED_OFF: simulation.power_off,
        EndCause.REQUESTED: lambda id: provider.terminate([id]),
        EndCause.INTERRUPTED: simulation.interrupt,
    }
    for id, cause in causes.items():
        ends[cause](id)
    simulation.drop_tags_of_ended_instances()
    assert {each.id: each.end_cause for each in provider.instances_by_id(causes) if not each.alive} == causes
    assert provider.running_instances() == []


def test_sweeper_records_each_end_once_for_after_the_listing(simulation, provider, order):
    placed, began = order(3), time.time() - 2
    ended_itself, terminated, _ = provider.launch(placed).types
    simulation.power_off(ended_itself)
    provider.terminate([terminated])
    for _ in range(2):
        simulation.sweep()
    simulation.reset()
    found = provider.recorded_ends("alice", began)
    ends = {each.id: each for each in found if each.tags[Tag.LAUNCH_ID] == placed.launch_id}
    assert {id: (each.type, each.end_cause) for id, each in ends.items()} == {
        ended_itself: (simulation.small_type, EndCause.POWERED_OFF),
        terminated: (simulation.small_type, EndCause.REQUESTED),
    }
    assert all(began <= (each.ended_at or each.ended_between[1]) <= time.time() + 1 for each in ends.values())
    assert provider.recorded_ends("alice", time.time() + 2) == []
    assert not ends.keys() & {each.id for each in provider.recorded_ends("bob", began)}


def test_failed_launch_says_whether_anything_may_have_started(simulation, provider, order):
    with pytest.raises(errors.Broken) as late:
        provider.launch(replace(order(), deadline=time.time() - 1))
    simulation.refuse_launches()
    with pytest.raises(errors.Denied):
        provider.launch(order())
    assert (type(late.value), simulation.count_instances()) == (errors.Broken, 0)
    simulation.lose_the_launchs_reply()
    simulation.refuse_launches(after_count=1)
    with pytest.raises(errors.Unanswered):
        provider.launch(order())
    assert simulation.count_instances() == 1


def test_spot_history_holds_the_price_on_offer(simulation, provider, order):
    name = simulation.small_type
    offer = provider.offers(Request("a", types=[name], spot=True), "alice", find_pool).offer(name, 20)
    history = provider.spot_history([name], time.time() - 3600)
    assert {zone: steps[-1].price + offer.extras_price for (_, zone), steps in history.items()} == offer.price_by_zone
    assert all(steps[0].since <= time.time() - 3600 for steps in history.values())
    assert provider.account() == order().placement.account


def test_mark_is_one_for_each_kind_user_and_annex(provider):
    others = ((Mark.HOLD, "alice", "a"), (Mark.KEEPER, "bob", "a"), (Mark.KEEPER, "alice", "."))
    for text in ("1 first:/a b", "2 second:/%41/é"):
        provider.set_mark(Mark.KEEPER, "alice", "a", text)
        assert provider.marks(Mark.KEEPER, "alice", "a") == [text]
        assert [provider.marks(*other) for other in others] == [[], [], []]
    provider.set_mark(Mark.KEEPER, "alice", "a", None)
    assert provider.marks(Mark.KEEPER, "alice", "a") == []


def test_stopped_instance_exists_and_starts_again(provider, order):
    (id,) = provider.launch(order()).types
    provider.stop(id)
    (stopped,) = provider.instances(OURS)
    assert (stopped.state, stopped.alive, stopped.exists) == (InstanceState.STOPPED, False, True)
    with pytest.raises(AnnexError, match="still exist"):
        provider.tear_down(lambda: pytest.fail("it went on to ask"))
    provider.start(id)
    assert provider.instances(OURS)[0].alive


def test_console_is_read_or_empty(simulation, provider, order):
    (id,) = provider.launch(order()).types
    assert (provider.console(id), provider.console(simulation.unknown_id)) == ("", "")
    simulation.write_to_console(id, "last words")
    wait_for("the console", lambda: provider.console(id) == "last words")


def test_bundles_are_kept_by_pool_and_annex(provider, order, tmp_path):
    folder = order().placement.storage_url
    places = [("cm", "a"), ("cm", "ab"), ("other", "a")]
    urls = [folder + storage.bundle_path(pool, name, time.time() + 600, "1") for pool, name in places]
    for url in urls:
        provider.upload(url, b"secret")
    with_the_sdk = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    download = ["sh", "-c", provider.download_command(urls[0]), "sh", tmp_path / "a b"]
    subprocess.run(download, env=with_the_sdk, check=True)
    assert (tmp_path / "a b").read_bytes() == b"secret"
    assert ([each.url for each in provider.bundles("alice", "cm", "a")], provider.bundles("bob", "cm", "a")) == (
        urls[:1],
        [],
    )
    provider.delete_bundles(urls[:1])
    assert [len(provider.bundles("alice", *place)) for place in places] == [0, 1, 1]


@pytest.mark.parametrize("kind", [errors.Throttled, errors.Denied, errors.Broken])
def test_every_call_fails_with_a_typed_error_in_the_clouds_own_words(simulation, provider, order, kind):
    placed, id = order(), simulation.unknown_id
    url = f"{placed.placement.storage_url}x"
    calls = [
        lambda: provider.set_up(["alice"], setup_options(provider.cloud), print, print),
        lambda: provider.tear_down(print),
        lambda: provider.instance_types([simulation.small_type]),
        lambda: provider.price_list(spot=False),
        lambda: provider.offers(Request("a"), "alice", find_pool),
        provider.require_sweeper,
        lambda: provider.spot_history([simulation.small_type], 0),
        lambda: provider.recorded_ends("alice", 0),
        lambda: provider.marks(Mark.KEEPER, "alice", "a"),
        lambda: provider.set_mark(Mark.KEEPER, "alice", "a", None),
        lambda: provider.launch(placed),
        lambda: provider.instances(OURS),
        lambda: provider.instances_by_id([id]),
        provider.running_instances,
        lambda: provider.set_tag([id], Tag.STOP, "drain"),
        lambda: provider.terminate([id]),
        lambda: provider.stop(id),
        lambda: provider.start(id),
        lambda: provider.upload(url, b""),
        lambda: provider.bundles("alice", "cm", "a"),
        lambda: provider.delete_bundles([url]),
    ]
    simulation.fail_every_call(kind)
    for call in calls:
        with pytest.raises(kind, match="The cloud's own words"):
            call()
    with provider.validate(Request("a"), "alice", find_pool) as checks:
        assert {type(step.exception()) for step in checks.steps().values()} == {kind}
