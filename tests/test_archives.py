"""A zip or a tar file is read as the folder that it holds."""

import io
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path

import pytest
from helpers import epoch, labelled_images, refusal, rows_of, write_file, write_folder, write_table
from hypothesis import given
from hypothesis import strategies as st

import feedline
from benchmarks import formats
from feedline.files import system
from feedline.files.listing import walk
from feedline.files.locating import located, unpacked

QUICK = ["trainer.max_epochs=1", "loader.num_workers=0"]


def loaded(*overrides):
    with feedline.load([*overrides, "augment=none"]) as data:
        order, inputs, targets = epoch(data.train, 1)
        return order, inputs.tolist(), targets.tolist(), list(data.classes), data.samples


def write_zip(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def write_tar(name, members):
    """A member is its content, or a kind of link with its target."""
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            if isinstance(content, tuple):
                (info.type, info.linkname), content = content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return name


def members_of(folder, start=""):
    files = sorted(filter(Path.is_file, Path(folder).rglob("*")))
    return {start + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def content(name):
    system.look_afresh()
    top = f"{name}@"
    return {Path(file).relative_to(top).as_posix(): feedline.read_file(file) for file in walk(top)}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("inside", [("photos", "."), (".", "photos")])
def test_class_folders_with_or_without_a_folder_around_them(folder, kind, inside):
    archive = shutil.make_archive("set", kind, *inside)
    assert loaded(f"dataset.path={archive}") == loaded(*folder)


def test_archives_as_macos_and_windows_make_them():
    write_folder(Path("photos"), ["äpfel", "梨"])
    expected = loaded("dataset.path=photos")
    members = members_of("photos", "photos/")
    clutter = {f"__MACOSX/{name}": b"x" for name in members} | {"photos/.DS_Store": b"x"}

    class WithoutFlag(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(), self.flag_bits

    write_zip("mac.zip", {WithoutFlag(name): data for name, data in (members | clutter).items()})
    write_zip("WINDOWS.ZIP", {name.replace("/", "\\"): data for name, data in members.items()})
    assert loaded("dataset.path=mac.zip") == loaded("dataset.path=WINDOWS.ZIP") == expected


def test_a_competitions_archive(table, cli):
    lines = Path("table.csv").read_text().splitlines()
    train = "".join(f"{at or 'id'},{line}\n" for at, line in enumerate(lines))
    test = "".join(line.rpartition(",")[0] + "\n" for line in train.splitlines()[:6])
    sample = "id,kind\n" + "".join(f"{at},x\n" for at in range(1, 6))
    write_zip("k.zip", {"train.csv": train, "test.csv": test, "sample_submission.csv": sample})
    write_zip("one.csv.zip", {"one.csv": train})
    write_zip("outer.zip", {"all/one.csv.zip": Path("one.csv.zip").read_bytes(), "all/x.txt": ""})
    write_file("plain.csv", train)
    for path in ("k.zip", "k.zip/train.csv", "one.csv.zip", "outer.zip/one.csv.zip", "k.zip/tr*"):
        assert loaded(f"dataset.path={path}") == loaded("dataset.path=plain.csv"), path
    run = feedline.train(["dataset.path=k.zip", *QUICK]).folder
    arguments = ["input=k.zip/test.csv", "like=k.zip/sample_submission.csv"]
    assert cli("predict", f"run={run}", *arguments)[0] == 0
    assert [row["id"] for row in rows_of("submission.csv")] == list("12345")
    refusal(["dataset=csv", "dataset.path=k.zip/trian.csv"], "k.zip/trian.csv", "train.csv?")


def test_a_list_beside_an_archive_of_images(folder):
    members = members_of("photos")
    write_zip("images.zip", members)
    write_file("plain.txt", "".join(f"{name} {name[0]}\n" for name in members))
    write_file("cntk.txt", "".join(f"images.zip@/{name}\t{name[0]}\n" for name in members))
    expected = loaded(*folder)
    assert loaded("dataset.path=plain.txt", "dataset.root=images.zip") == expected
    assert loaded("dataset.path=cntk.txt") == expected


def test_it_is_unpacked_once_and_again_when_it_changes(folder, cli, capsys):
    write_zip("set.zip", members_of("photos"))
    loaded("dataset.path=set.zip")
    assert "Unpacking" in capsys.readouterr().out
    loaded("dataset.path=set.zip")
    assert "Unpacking" not in capsys.readouterr().out
    shutil.rmtree("photos/c")
    write_zip("set.zip", members_of("photos"))
    assert loaded("dataset.path=set.zip") == loaded(*folder)
    assert cli("cache")[1].count(f"unpacked: {Path('set.zip').absolute()}") == 1


@pytest.mark.parametrize("setting", ["loader.cache=off", "loader.cache_limit=10kB"])
def test_without_room_in_the_cache_it_goes_to_a_temporary_folder(folder, setting):
    write_zip("set.zip", members_of("photos"))
    assert loaded("dataset.path=set.zip", setting) == loaded(*folder, setting)
    assert list(Path("cache").rglob("*.png")) == []


def test_predictions_name_the_files_inside(folder, cli):
    write_zip("set.zip", members_of("photos", "photos/"))
    run = feedline.train(["dataset.path=set.zip", *QUICK]).folder
    assert cli("predict", f"run={run}", "input=set.zip")[0] == 0
    assert cli("predict", f"run={run}", "input=photos", "output=plain.csv")[0] == 0
    expected = Path("plain.csv").read_text().replace("\nphotos", "\nset.zip/photos")
    assert Path("predictions.csv").read_text().replace("\\", "/") == expected.replace("\\", "/")
    one = rows_of("predictions.csv")[0]["id"]
    assert cli("predict", f"run={run}", f"input={one}", "output=one.csv")[0] == 0
    assert len(rows_of("one.csv")) == 1


def test_an_archive_that_merely_lies_in_the_folder_is_a_file(folder):
    expected = loaded(*folder)
    write_zip("photos/backup.zip", members_of("photos"))
    assert loaded(*folder) == expected


@pytest.mark.parametrize("packed", [True, False])
def test_a_users_format_gets_the_archive_unless_it_says_otherwise(packed):
    write_table(Path("t.csv"))
    write_zip("set.zip", members_of("."))
    write_file("conf/dataset/mine.yaml", "{}")
    write_file(
        "datasets/mine.py",
        f"import feedline\n{'' if packed else 'reads_archive = lambda path: False'}\n"
        "def sources(config):\n"
        "    raise feedline.FeedlineError(f\"got {config.paths()['train'].name}!\")\n",
    )
    refusal(["dataset=mine", "dataset.path=set.zip"], "got set.zip!" if packed else "got t.csv!")


@pytest.mark.parametrize("write", [write_zip, write_tar])
def test_no_member_is_written_outside_the_folder(write, tmp_path):
    name = "set.zip" if write is write_zip else "set.tar"
    pieces = st.sampled_from(["..", ".", "", "a", "C:", "evil", str(tmp_path)])
    paths = st.builds(str.join, st.sampled_from(["/", "\\"]), st.lists(pieces, max_size=5))

    @given(st.lists(paths, min_size=1, max_size=3))
    def stays_inside(names):
        write(name, {f"{path}/evil": b"x" for path in names})
        system.look_afresh()
        try:
            with system.opening(uses_cache=True, cache_limit=None):
                unpacked(located(name))
        except feedline.FeedlineError as error:
            assert "outside its folder" in str(error) or "cannot be unpacked" in str(error)
        assert all("content" in file.parts for file in tmp_path.parent.glob("*/evil"))
        assert all("content" in file.parts for file in tmp_path.rglob("evil"))

    stays_inside()
    refusal([f"dataset.path={write(name, {'../../x.csv': b'x'})}"], name, "../../x.csv", "outside")


def test_links_never_lead_out(tmp_path, caplog):
    write_file("private/secret.txt", "secret")
    outside = str(tmp_path / "private")
    members = {
        "a.txt": b"a",
        "soft/b.txt": (tarfile.SYMTYPE, "../a.txt"),
        "hard.txt": (tarfile.LNKTYPE, "a.txt"),
        "door": (tarfile.SYMTYPE, outside),
        "door/new.txt": b"new",
        "stolen": (tarfile.SYMTYPE, f"{outside}/secret.txt"),
        "stolen_too": (tarfile.LNKTYPE, "../" * 9 + f"{outside}/secret.txt"),
        "pipe": (tarfile.FIFOTYPE, ""),
    }
    expected = {"a.txt": b"a", "soft/b.txt": b"a", "hard.txt": b"a", "door/new.txt": b"new"}
    assert content(write_tar("set.tar", members)) == expected
    assert [file.name for file in Path("private").iterdir()] == ["secret.txt"]
    assert "Left out: door, stolen, stolen_too" in caplog.text
    link = zipfile.ZipInfo("stolen")
    link.external_attr = stat.S_IFLNK << 16
    assert content(write_zip("set.zip", {"a": b"a", link: f"{outside}/secret.txt"})) == {"a": b"a"}


@pytest.mark.parametrize("name", ["zeros.zip", "zeros.tar.gz", "empty_files.tar.gz"])
def test_expansion_has_a_limit(name, monkeypatch):
    monkeypatch.setattr("feedline.files.places.unpacking.ALWAYS_ALLOWED_BYTES", 10**5)
    members = (
        {"a.csv": bytes(10**7)} if "zeros" in name else dict.fromkeys(map(str, range(999)), b"")
    )
    (write_zip if name.endswith("zip") else write_tar)(name, members)
    refusal([f"dataset.path={name}"], name, "more than 200 times its size")
    assert [file for file in Path("cache/stores").rglob("*") if file.is_file()] == []


@pytest.mark.parametrize("name", ["set.zip", "set.tar", "set.tar.gz"])
def test_a_cut_or_damaged_archive_never_gives_a_part(name):
    members = {f"{index}.txt": bytes(range(index, 200)) for index in range(5)}
    whole = Path((write_zip if name == "set.zip" else write_tar)(name, members)).read_bytes()

    @given(
        st.integers(0, len(whole) - 1) | st.integers(1, 9).map(lambda blocks: 512 * blocks),
        st.booleans(),
    )
    def is_whole_or_refused(place, is_cut):
        # A plain tar file has no checksum for its members' content.
        is_cut = is_cut or name == "set.tar"
        Path(name).write_bytes(whole[:place] + (b"" if is_cut else b"\xff" + whole[place + 1 :]))
        try:
            assert content(name) == members
        except feedline.FeedlineError as error:
            assert name in str(error)

    is_whole_or_refused()


def test_a_password_is_named():
    whole = bytearray(Path(write_zip("set.zip", {"a.csv": b"x"})).read_bytes())
    whole[whole.rindex(b"PK\x01\x02") + 8] |= 1
    Path("set.zip").write_bytes(whole)
    refusal(["dataset.path=set.zip"], "set.zip has a password")


def test_a_tar_file_is_a_shard_or_a_folder_by_what_it_holds(folder):
    images = members_of("photos")
    labels = {name.replace(".png", ".cls"): name[:1].encode() for name in images}
    write_tar("shard.tar", dict(sorted((images | labels).items())))
    write_tar("classes.tar", images)
    for name, format_name in (("classes.tar", "imagefolder"), ("shard.tar", "webdataset")):
        with feedline.load(
            [f"dataset.path={name}", f"dataset.val_path={shutil.copy(name, f'val-{name}')}"]
        ) as data:
            assert data.config.dataset.format == format_name
    assert len(list(Path("cache").rglob("*.cls"))) == 0


def test_cifar_as_it_is_shipped():
    images, labels = labelled_images(23, side=32)
    plain = formats.write("cifar", Path("plain"), images, labels)
    write_tar("cifar-10-binary.tar.gz", members_of("plain/cifar", "cifar-10-batches-bin/"))
    assert loaded("dataset.path=cifar-10-binary.tar.gz") == loaded(*plain)
    write_tar("cifar-10-python.tar.gz", {"cifar-10-batches-py/data_batch_1": b"\x80\x02"})
    refusal(["dataset.path=cifar-10-python.tar.gz"], "dataset=torchvision dataset.name=CIFAR10")
