"""What a policy or a config.toml may make us import and call. Nothing here is compiled."""

import importlib
import sys

import pytest

import purejaxrl as rl
from purejaxrl.agents import dqn
from purejaxrl.core.imports import load_object, named_in
from purejaxrl.deadend._storage import ARCHIVE
from purejaxrl.runs import config_file
from purejaxrl.runs.saved import saved_runs
from tests.policies.test_policy import DISCRETE, random_policy, rewrite
from tests.reports.made_up import write_run
from tests.runs.tiny_run import ENV, ROOT

MINE = """
import functools, sys
from string import capwords
from numpy import zeros
import flax.linen as nn
import gymnax
from tests import tiny_envs

calls = []
hidden = functools.partial(capwords)
append = calls.append
cart = functools.partial(gymnax.make, "CartPole-v1")

def record(**words):
    calls.append(words)

def env():
    print("called", file=sys.stderr)
    return tiny_envs.match_cue()

class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x)

def network():
    return Net()

class Half:
    Config = init = act = record
"""
LIBRARIES = [
    "string:capwords",
    "this:s",
    "numpy:zeros",
    "jaxlib.version:x",
    "purejaxrl:report",
    "flax.linen:relu",
    "mine:capwords",
    "mine:zeros",
    "mine:hidden",
    "mine:append",
    "mine:sys",
    "mine.__main__:anything",
    "__main__:anything",
]


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text(MINE)
    (tmp_path / "mine" / "__main__.py").write_text("import mine; mine.record(program=True)")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("mine")
    yield module
    del sys.modules["mine"]
    assert module.calls == [] and "this" not in sys.modules


def build(folder, text, over=None):
    (folder / "config.toml").write_text(text)
    request = config_file.read(folder / "config.toml")
    return config_file.build_job(request.with_overrides(over) if over else request)


def config(agent="dqn", env=ENV, more=""):
    return f'[env]\nid = "{env}"\n[agent]\nname = "{agent}"\n{more}'


def test_a_policy_calls_only_a_network_or_an_agent(mine, tmp_path):
    policy, path = random_policy(dqn, DISCRETE, network=mine.Net()), tmp_path / "policy.npz"

    def load(settings=(), agent="dqn", **given):
        def change(header, _):
            del header["settings"]["network.path"]
            header["settings"].update(settings)
            header["agent"] = agent

        policy.save(path, overwrite=True)
        rewrite(path, change)
        return rl.Policy.load(path, **given)

    for name in ["mine:record", "mine:network", *LIBRARIES]:
        for key in ("network", "network.path"):
            with pytest.raises(rl.UsageError, match=f"names {name}.*network="):
                load({key: name})
        with pytest.raises(rl.UsageError, match=f"names {name}.*agent="):
            load(agent=name)
    for agent in ("mine:Half", "mine:", "this:", "mine.__main__:"):
        with pytest.raises(rl.UsageError, match="agent"):
            load(agent=agent)
    with pytest.raises(rl.UsageError, match="Unknown setting"):
        load({"absent.field": 1})
    assert load({"network.path": "mine:Net"})._layout == policy._layout
    assert load({"network": "mine:network"}, network=mine.Net())._layout == policy._layout


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_config_calls_nothing_in_a_library(mine, tmp_path, name):
    for text in (
        config(env=name),
        config(agent=name),
        config(more=f'network = "{name}"'),
        config(more=f'[curiosity.network]\npath = "{name}"'),
        config(more=f'[sweep]\n"agent.network" = ["mine:Net", "{name}"]'),
    ):
        with pytest.raises(rl.UsageError, match=f"config.toml names {name}"):
            build(tmp_path, text, config_file.Request({"seeds": 2}, {}, False))
    with pytest.raises(rl.UsageError, match=f"config.toml names {name}"):
        saved_runs(write_run(tmp_path / "scored", [1], env=name))[0].open({})
    with pytest.raises(rl.UsageError, match=f"config.toml names {name}"):
        rl.resume(write_run(tmp_path / "resumed", [1], env=name, finished=False))


def test_a_config_names_the_users_function_before_calling_it(mine, tmp_path, capsys):
    job = build(tmp_path, config(env="mine:env", more='network = "mine:network"'))
    assert job.points[0].agent.network == mine.Net()
    said, file = capsys.readouterr().err.splitlines(), tmp_path / "config.toml"
    assert said[:2] == [f"Running mine:env, which {file} names.", "called"]
    assert said.count(f"Running mine:network, which {file} names.") == 1


@pytest.mark.parametrize(
    "path", ["gymnax:make", "gymnax.registration:make", "purejaxrl.envs.lifegate:make", "mine:cart"]
)
def test_a_config_may_name_a_librarys_environment_factory(mine, tmp_path, path):
    with named_in(tmp_path, [path], may_call_users_code=True):
        found = load_object(path)
    assert found is load_object(path)


def test_what_the_caller_names_is_not_restricted(tmp_path):
    with named_in(tmp_path, ["other:text"], may_call_users_code=False):
        assert load_object("string:capwords")("a b") == "A B"


def test_a_users_module_may_have_a_librarys_name(tmp_path, monkeypatch):
    (tmp_path / "wave.py").write_text("def make(): return 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "wave", raising=False)
    with named_in(tmp_path, ["wave:make"], may_call_users_code=True):
        assert load_object("wave:make")() == 7
    del sys.modules["wave"]


def test_a_dead_end_model_names_no_code(mine, tmp_path):
    header, arrays = ARCHIVE.read(ROOT / "tests" / "fixtures" / "deadend" / "format_1.npz")
    for key in ("network", "network.path", "encoder", "optimizer", "agent"):
        settings = header["settings"] | {key: "mine:record"}
        ARCHIVE.write(tmp_path / "model.npz", header | {"settings": settings}, arrays)
        with pytest.raises(rl.UsageError, match="damaged"):
            rl.deadend.load(tmp_path)
