"""Discovery through real entry points, and registration at run time."""

import sys

import pytest
from sklearn.model_selection import GridSearchCV

from tests.helpers import Logistic, blobs
from zmixfw import Mixture, MixtureClassifier, list_parts, register, registry

GOOD = """
from zmixfw import hookimpl
from zmixfw.trainers import EM
class Mine(EM): ...
@hookimpl
def zmixfw_trainers():
    return {"mine": Mine}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_registry", None)
    names = []

    def install(name, code):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(code)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[zmixfw]\nplugin = {name}\n")

    yield install
    for name in names:
        sys.modules.pop(name, None)


def providers(name):
    return [part.provider for part in list_parts() if part.name == name]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import not_installed", "not_installed"),
        ("raise SystemExit(3)", "SystemExit"),
        (GOOD.replace('return {"mine": Mine}', "1 / 0"), "ZeroDivisionError"),
        (GOOD.replace("zmixfw_trainers", "zmixfw_trainer"), "unknown hook 'zmixfw_trainer'"),
        (GOOD.replace("@hookimpl", ""), "hookimpl"),
        (GOOD.replace("zmixfw_trainers", "zmixfw_kernels"), "subclass of Kernel"),
        (GOOD.replace('{"mine": Mine}', "[Mine]"), "dict"),
    ],
)
def test_a_broken_plugin_is_named_and_takes_nothing_down(install, code, cause):
    install("a_broken", code)
    install("b_good", GOOD)
    with pytest.warns(registry.PluginWarning, match=f"a_broken.*{cause}"):
        assert providers("mine") == ["b_good"]
    assert Mixture(trainer="mine").fit(blobs()[0]).converged_
    with pytest.raises(ValueError, match=r"Unknown trainer 'other'.*a_broken"):
        Mixture(trainer="other").fit(blobs()[0])


def test_a_clash_is_an_error_only_when_the_name_is_used(install):
    install("first", GOOD)
    install("second", GOOD)
    assert Mixture().fit(blobs()[0]).converged_
    with pytest.raises(ValueError, match="both 'first' and 'second'"):
        Mixture(trainer="mine").fit(blobs()[0])


def test_discovery_is_lazy_and_can_be_switched_off(install, monkeypatch):
    install("sleeper", GOOD)
    monkeypatch.setenv("ZMIXFW_PLUGINS", "0")
    assert (providers("mine"), providers("em")) == ([], ["zmixfw"])
    assert "sleeper" not in sys.modules


def test_a_name_registered_at_run_time_reaches_workers():
    register("logistic", Logistic)
    register("logistic", Logistic)
    assert providers("logistic") == ["register()"]
    search = GridSearchCV(
        MixtureClassifier(kernel="logistic", n_init=1), {"n_kernels": [2]}, n_jobs=2, error_score="raise"
    )
    assert search.fit(*blobs()).best_score_ == 1


def test_only_parts_can_be_registered():
    with pytest.raises(TypeError, match="subclass of Kernel"):
        register("dict", dict)
