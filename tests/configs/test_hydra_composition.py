"""Composition agrees with Hydra's own, on seeded random config trees."""

import random

import pytest
import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf

from freezelint.configs.documents import Documents
from freezelint.configs.hydra import Composer
from freezelint.files.reader import Reader

# A file includes only later groups, so there is no cycle.
GROUPS = ["exp", "model", "model/head", "optim"]
HEADERS = ["# @package _global_\n", "# @package train\n", "# @package _group_\n", "# @package _group_._name_\n"]
HEADERS += ["# Copyright\n# @package _global_\n", "\n# @author me\n# @package _global_.deep.er\n"]
PACKAGES = ["@teacher", "@_global_", "@_here_", "@_global_.train", "@_group_.inner"]
TREES = 60


def sometimes(rng, chance, choices):
    return rng.choice(choices) if rng.random() < chance else ""


def random_defaults(rng, group):
    later = GROUPS[GROUPS.index(group) + 1 :] if group else GROUPS
    entries, keys = [], []
    for other in rng.sample(later, rng.randint(0 if group else 2, len(later))):
        is_inside = not group or other.startswith(group + "/")
        name = other.removeprefix(group + "/") if is_inside else "/" + other
        keys += [name + sometimes(rng, 0.3, PACKAGES), *[name + "@teacher"] * (rng.random() < 0.3)]
    for key in dict.fromkeys(keys):
        name, at, package = key.partition("@")
        choices = [{key: "a"}, {key: "b"}, {key: "a"}, {key: None}, {key: ["b", "a"]}, f"{name}/a{at}{package}"]
        choices += [{f"optional {key}": rng.choice(["b", "absent", "${model}", "${model@teacher}"])}]
        entries.append(rng.choice(choices))
    if rng.random() < 0.7:
        entries.insert(rng.randint(0, len(entries)), "_self_")
    if group in ("", "exp") and rng.random() < 0.4:
        entries.append({f"override /{rng.choice(later)}{sometimes(rng, 0.3, PACKAGES[:1])}": rng.choice(["b", None])})
    return entries


def write_tree(rng, folder):
    for name in ["config", *(f"{group}/{option}" for group in GROUPS for option in "ab")]:
        group = name.rpartition("/")[0]
        table = {"name": name, "frozen": rng.choice([name, "???", None]), rng.choice("xyz"): name}
        # Hydra merges into the very tables of a file that it includes twice, so only the primary one has any.
        table |= {} if group else {"model": {"x": [name]}, "optim": {"frozen": "???"}}
        if not group or rng.random() < 0.4:
            table["defaults"] = random_defaults(rng, group)
        header = sometimes(rng, 0.7, HEADERS[:1]) if group == "exp" else ""
        header = header or sometimes(rng, 0.2, HEADERS if group else HEADERS[:2])
        (folder / group).mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.yaml").write_text(header + yaml.safe_dump(table))


def composed_by_hydra(folder, chosen, version_base):
    """None if Hydra refuses the tree."""
    with initialize_config_dir(str(folder), version_base=version_base):
        for sign in ("", "+") if chosen else ("",):
            try:
                return OmegaConf.to_container(compose("config", [f"{sign}{k}={v}" for k, v in chosen.items()]))
            except (HydraException, AssertionError) as error:
                if "To append to your default list" not in str(error):
                    return None
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version_base", ["1.1", "1.3"])
def test_random_trees(tmp_path, version_base):
    compared = 0
    for seed in range(TREES):
        rng, folder = random.Random(f"{version_base} {seed}"), tmp_path / str(seed)
        write_tree(rng, folder)
        chosen = rng.choice([{}, {}, {"exp": "b"}, {"model": "b"}, {"model@teacher": "b"}, {"model/head": "b"}])
        if (real := composed_by_hydra(folder, chosen, version_base)) is not None:
            composer = Composer([str(folder)], Documents([], [], Reader()).load, expands_headers=version_base == "1.1")
            assert composer.compose(str(folder / "config.yaml"), chosen).root.plain() == real, (seed, chosen)
            compared += 1
    assert compared > TREES / 4
