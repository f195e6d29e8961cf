"""The built-in sample: a made-up network of people, most of whose friends are in their club."""

from pathlib import Path

import numpy as np

_PEOPLE, _FRIENDSHIPS = 1200, 4000
_CLUBS = ("chess", "choir", "rowing", "theatre")
_HOBBIES = ("puzzles", "singing", "sport", "reading")
_SHARE_WITHIN_CLUB, _SHARE_UNLABELLED = 0.7, 0.1


def write_network(folder: Path) -> Path:
    """A person's own hours say little about the club. Those of the friends say more."""
    random = np.random.default_rng(0)
    clubs = np.arange(_PEOPLE) % len(_CLUBS)
    hours = random.normal(5, 1.5, (_PEOPLE, len(_HOBBIES))) + 2 * np.eye(len(_CLUBS))[clubs]
    is_known = random.random(_PEOPLE) > _SHARE_UNLABELLED
    nodes = [f"id,{','.join(_HOBBIES)},club"]
    for person, club in enumerate(clubs):
        cells = ",".join(f"{value:.1f}" for value in hours[person].clip(0))
        nodes.append(f"p{person:04},{cells},{_CLUBS[club] if is_known[person] else ''}")
    people, friends = random.integers(_PEOPLE, size=(2, _FRIENDSHIPS))
    is_within = random.random(_FRIENDSHIPS) < _SHARE_WITHIN_CLUB
    friends = np.where(is_within, friends - clubs[friends] + clubs[people], friends)
    pairs = sorted({(min(pair), max(pair)) for pair in zip(people, friends, strict=True)})
    edges = ["source,target", *(f"p{one:04},p{other:04}" for one, other in pairs if one != other)]
    (folder / "nodes.csv").write_text("\n".join(nodes) + "\n", "utf-8")
    (folder / "edges.csv").write_text("\n".join(edges) + "\n", "utf-8")
    return folder
