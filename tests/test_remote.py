"""Data in a bucket or on the web, against real servers on 127.0.0.1."""

import random
import shutil
from collections import Counter
from itertools import count
from pathlib import Path
from urllib.parse import quote, urlsplit

import botocore.config
import botocore.session
import numpy as np
import pandas as pd
import pytest
import torch
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from box_file_helpers import write_coco
from helpers import (
    checkpoint,
    epoch,
    finish,
    labelled_images,
    refusal,
    rows_of,
    start,
    train_until,
    write_file,
    write_folder,
    write_table,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from server_helpers import (
    BareHandler,
    PlainHandler,
    RangeHandler,
    answer,
    backdate,
    downloads,
    web_server,
)

import feedline
from benchmarks import formats
from benchmarks.servers import KEY, SECRET
from feedline.addresses import Request, as_path, request_for, shown, without_secrets
from feedline.files import system
from feedline.files.listing import existing_path, walk
from feedline.files.places.copies import policy
from feedline.files.places.remote import connection, small_files, transfer
from feedline.files.places.remote.buckets import BucketClient
from feedline.files.places.remote.signed_reads import signed_headers

QUICK = ["trainer.max_epochs=1", "loader.num_workers=0"]
SLOW_DOWN = answer(503, "<Error><Code>SlowDown</Code><Message>Slower</Message></Error>")
CUT_SHORT = b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nabc"


@pytest.fixture(autouse=True)
def brief_retries(monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", (0.001,) * 10)


@pytest.fixture
def photos():
    write_folder(Path("bucket/photos"), ["a", "red rose", "é+%41"])
    backdate()


@pytest.fixture
def large_files(monkeypatch):
    """Makes a file of a few kilobytes behave like one that is too large to fetch in one go."""
    monkeypatch.setattr(small_files, "MOST_BYTES", 0)
    monkeypatch.setattr(small_files, "HEAD_BYTES", 300)
    monkeypatch.setattr(transfer, "_FIRST_PIECE_BYTES", 1600)
    monkeypatch.setattr(transfer, "LARGEST_PIECE_BYTES", 6400)


def loaded(*overrides):
    with feedline.load([*overrides, "augment=none"]) as data:
        order, inputs, targets = epoch(data.train, 1)
        return order, inputs.tolist(), targets.tolist(), list(data.classes)


def cache_bytes():
    return sum(file.stat().st_size for file in Path("cache").rglob("*") if file.is_file())


@pytest.mark.parametrize("workers", [0, 2])
def test_each_object_is_fetched_once_and_later_epochs_ask_nothing(photos, server, workers):
    remote = [f"dataset.path={server.url}/photos", f"loader.num_workers={workers}"]
    server.delay_seconds = 0.02
    with feedline.load(remote) as data:
        assert set(Counter(downloads(server)).values()) == {1}
        assert len(downloads(server)) == 30
        assert server.most_at_once > 4
        server.requests.clear()
        for number in range(2):
            epoch(data.train, number), epoch(data.val, number)
        assert server.requests == []
    assert loaded(*remote, "dataset.image_size=8") == loaded(
        "dataset.path=bucket/photos", "dataset.image_size=8"
    )
    assert downloads(server) == []


def test_a_changed_object_is_fetched_again_and_no_other(photos, server):
    remote = f"dataset.path={server.url}/photos"
    before = loaded(remote, "split.val=0")
    file = min(Path("bucket/photos/a").iterdir())
    Image.open(file).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(file)
    server.requests.clear()
    after = loaded(remote, "split.val=0")
    assert before != after == loaded("dataset.path=bucket/photos", "split.val=0")
    assert downloads(server) == [f"GET /bucket/photos/a/{file.name}"]


@pytest.mark.parametrize("web", [PlainHandler, RangeHandler, BareHandler], indirect=True)
def test_an_edit_of_the_same_size_is_noticed_with_or_without_an_etag(web):
    for label in ("yes", "off"):
        write_file("bucket/t.csv", "x,y\n" + f"1,no\n2,{label}\n" * 10)
        assert label in loaded(f"dataset.path={web.url}/t.csv")[-1]


@pytest.mark.parametrize("s3", [{"is_fixed": True}], indirect=True)
def test_a_listing_of_several_pages_is_whole(s3):
    images, _ = labelled_images(1, side=4)
    for name, size in (("many", 1105), ("few", 5)):
        Path("bucket/set", name).mkdir(parents=True)
        Image.fromarray(images[0]).save(f"bucket/set/{name}/0.png")
        for index in range(1, size):
            shutil.copy(f"bucket/set/{name}/0.png", f"bucket/set/{name}/{index}.png")
    with feedline.load(["dataset.path=s3://bucket/set", "split.val=0"]) as data:
        assert data.spec.counts == (5, 1105)
    assert any("continuation-token" in line for line in s3.requests)
    assert len(set(downloads(s3))) == len(downloads(s3)) == 1110


def test_reads_that_skip_botocore_are_signed_so_that_the_server_takes_them(photos, s3, monkeypatch):
    through_botocore = []
    read = BucketClient.read
    monkeypatch.setattr(
        BucketClient, "read", lambda *given: through_botocore.append(1) or read(*given)
    )
    for file in walk(existing_path("s3://bucket/photos", "path")):
        assert feedline.read_file(file) == Path(file.removeprefix("/s3:/")).read_bytes()
    assert (len(through_botocore), len(downloads(s3))) == (1, 30)


@pytest.mark.parametrize("fault", [SLOW_DOWN, answer(429), answer(500), CUT_SHORT, b""])
def test_throttling_and_dropped_connections_are_retried(photos, server, fault):
    failed = set()

    def fail_the_first_try(request):
        is_first = request not in failed and ("a" in request[-9:] or "1" in request[-7:])
        failed.add(request)
        return fault if is_first and not (fault == CUT_SHORT and "HEAD" in request) else None

    server.interfere = fail_the_first_try
    remote = loaded(f"dataset.path={server.url}/photos", "dataset.on_error=skip")
    assert remote == loaded("dataset.path=bucket/photos")
    assert len(downloads(server)) > 30


@pytest.mark.parametrize("suffix", ["png", "txt"])
@pytest.mark.parametrize(("status", "cause"), [(500, "in 11 tries"), (403, "403")])
def test_a_file_that_the_server_withholds_is_never_skipped(photos, web, status, cause, suffix):
    for index in range(40):
        write_file(f"bucket/texts/{index % 2}/{index}.txt", f"These are words of kind {index % 2}.")
    backdate()
    folder, withheld = ("photos", "7.png") if suffix == "png" else ("texts", "37.txt")
    web.interfere = lambda line: answer(status) if line[0] == "G" and withheld in line else None
    overrides = [f"dataset.path={web.url}/{folder}", "dataset.on_error=skip"]
    refusal(overrides, f"Cannot read {web.url}/{folder}/", withheld, cause)


def test_a_refusal_names_its_cause(photos, s3, monkeypatch):
    refusal(["dataset.path=s3://bucket/phots"], "s3://bucket/phots does not exist", "photos?")
    refusal(["dataset.path=s3://other/photos"], "s3://other/photos does not exist")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    refusal(["dataset.path=s3://bucket/photos"], "s3://bucket/photos", "SignatureDoesNotMatch")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    refusal(["dataset.path=s3://bucket/photos"], "no credentials were found")


@pytest.mark.parametrize("s3", [{"is_public": True}], indirect=True)
def test_a_public_bucket_needs_no_credentials(photos, s3, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert loaded("dataset.path=s3://bucket/photos") == loaded("dataset.path=bucket/photos")


def test_a_policy_may_allow_one_prefix_alone(photos, s3):
    denied = answer(403)
    s3.interfere = lambda line: None if "photos/" in line or "photos%2F" in line else denied
    assert loaded("dataset.path=s3://bucket/photos") == loaded("dataset.path=bucket/photos")


def test_addresses_that_lead_nowhere(photos):
    with web_server(RangeHandler) as web:
        refusal([f"dataset.path={web.url}/photos"], "needs a page that lists its files")
    refusal([f"dataset.path={web.url}/t.csv"], f"{web.url}/t.csv", "no connection")
    refusal(["dataset=csv", "dataset.path=ftp://127.0.0.1/t.csv"], "A URL starts with s3://")


@pytest.mark.parametrize("web", [RangeHandler], indirect=True)
def test_a_list_needs_no_listing_and_may_hold_urls_of_its_own_host(photos, web):
    files = sorted(Path("bucket/photos/a").iterdir())
    for name, start_of in (("near", "photos"), ("urls", f"{web.url}/photos")):
        lines = [f"{start_of}/a/{file.name} {at % 2}\n" for at, file in enumerate(files)]
        write_file(f"bucket/{name}.txt", "".join(lines))
    local = loaded("dataset.path=bucket/near.txt")
    assert loaded(f"dataset.path={web.url}/near.txt") == local
    assert loaded(f"dataset.path={web.url}/urls.txt") == local
    assert (
        loaded("dataset=mapfile", "dataset.path=bucket/urls.txt", f"dataset.root={web.url}")
        == local
    )


def test_data_cannot_name_another_server(photos, web):
    with web_server(PlainHandler) as other:
        urls = [f"{other.url}/photos/a/{file.name}" for file in Path("bucket/photos/a").iterdir()]
        paths = [*urls, *(str(as_path(url)) for url in urls)]
        write_file(
            "bucket/t.csv",
            "image,x,y\n" + "".join(f"{path},1,{at % 2}\n" for at, path in enumerate(paths)),
        )
        backdate()
        for path in ("bucket/t.csv", f"{web.url}/t.csv"):
            assert len(loaded(f"dataset.path={path}")[0]) == 16
        assert other.requests == []


@pytest.mark.parametrize("setting", ["loader.cache=off", "loader.cache_limit=20kB"])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_data_that_the_cache_may_not_take_is_streamed(server, large_files, setting, name):
    Path("bucket").mkdir(exist_ok=True)
    write_table(Path("bucket/t.csv"), 2000)
    pd.read_csv("bucket/t.csv").to_parquet("bucket/t.parquet")
    backdate()
    remote = loaded(f"dataset.path={server.url}/{name}", setting)
    assert cache_bytes() < (20_000 if "limit" in setting else 1)
    assert remote == loaded(f"dataset.path=bucket/{name}", setting)


def test_old_copies_make_way_for_new_ones(web, cli):
    for number in range(4):
        Path("bucket").mkdir(exist_ok=True)
        write_table(Path(f"bucket/{number}.csv"), 2000)
        backdate()
        size = Path(f"bucket/{number}.csv").stat().st_size
        for _ in range(2):
            web.requests.clear()
            loaded(f"dataset.path={web.url}/{number}.csv", f"loader.cache_limit={5 * size}")
            assert cache_bytes() < 5 * size
    assert downloads(web) == []
    assert f"downloads: {web.url.removesuffix('/bucket')}" in cli("cache")[1]


@pytest.mark.parametrize("web", [PlainHandler, RangeHandler], indirect=True)
def test_a_large_file_reads_as_a_local_one_while_connections_drop(web, large_files):
    content = random.randbytes(20_000)
    write_file("bucket/f.bin", "")
    Path("bucket/f.bin").write_bytes(content)
    backdate()
    turn = count()
    half = f"HTTP/1.1 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content[:9000]
    web.interfere = lambda line: half if line[0] == "G" and next(turn) % 3 == 0 else None

    @given(
        st.lists(st.tuples(st.none() | st.integers(0, 21_000), st.integers(-1, 9000)), max_size=4)
    )
    def reads_the_same(reads):
        system.look_afresh()
        position = 0
        with system.open_binary(existing_path(f"{web.url}/f.bin", "path")) as file:
            for jump, size in reads:
                position = position if jump is None else file.seek(jump)
                expected = content[position:] if size < 0 else content[position : position + size]
                assert file.read(size) == expected
                position += len(expected)

    reads_the_same()


def test_predict_and_evaluate_name_files_by_their_urls(photos, server, cli):
    run = feedline.train([f"dataset.path={server.url}/photos", *QUICK]).folder
    assert rows_of(run / "val_predictions.csv")[0]["id"].startswith(f"{server.url}/photos/")
    for name, path in (("remote", server.url), ("local", "bucket")):
        arguments = [f"input={path}/photos", f"output={name}.csv", f"draw={name}"]
        assert cli("predict", f"run={run}", *arguments)[0] == 0
    expected = Path("local.csv").read_text("utf-8").replace("\nbucket", f"\n{server.url}")
    assert Path("remote.csv").read_text("utf-8") == expected
    assert len(list(Path("remote/red rose").iterdir())) == 10
    trained, one = feedline.load_run(run), rows_of("remote.csv")[0]
    assert trained.predict([one["id"]])["prediction"].tolist() == [one["prediction"]]
    assert trained.evaluate(f"{server.url}/photos") == trained.evaluate("bucket/photos")
    assert cli("check", f"dataset.path={server.url}/photos", "output=checked")[0] == 0
    assert cli("explain", f"run={run}", "samples=2", "output=explained")[0] == 0
    assert cli("embed", f"run={run}", f"input={server.url}/photos", "output=vectors.csv")[0] == 0
    written = [file for file in Path().rglob("*.*") if file.parts[0] not in ("bucket", "cache")]
    inner = str(as_path(server.url)).encode()
    assert [file for file in written if file.is_file() and inner in file.read_bytes()] == []


def test_a_run_resumes_exactly_from_the_bucket_or_from_a_copy(photos, s3):
    overrides = ["trainer.max_epochs=2", "loader.batch_size=4", "loader.num_workers=0"]
    whole = feedline.train(["dataset.path=bucket/photos", *overrides]).folder
    for change in ([], ["dataset.path=bucket/photos"]):
        shutil.rmtree("run", ignore_errors=True)
        train_until(["dataset.path=s3://bucket/photos", *overrides], 7)
        feedline.train(["resume=run", *change])
        resumed, unbroken = checkpoint("run")["model"], checkpoint(whole)["model"]
        torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_the_ranks_of_one_machine_fetch_each_object_once(photos, s3):
    finish(start("dataset.path=s3://bucket/photos", "trainer.devices=2", "trainer.max_epochs=1"))
    assert len(downloads(s3)) == len(set(downloads(s3))) == 30


def everything_written():
    files = [file for file in Path().rglob("*") if file.parts[0] not in ("bucket", "conf")]
    return b"".join(bytes(file) + (file.read_bytes() if file.is_file() else b"") for file in files)


def test_a_presigned_url_works_and_its_signature_is_kept_nowhere(s3, cli):
    write_table(Path("bucket/t.csv"))
    client = botocore.session.get_session().create_client(
        "s3", config=botocore.config.Config(signature_version="s3v4")
    )
    urls = [
        client.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "t.csv"}, seconds)
        for seconds in (600, 700)
    ]
    status, printed = cli("train", f"dataset.path={urls[0]}", "hydra.run.dir=run", *QUICK)
    assert status == 0, printed
    status, more = cli("predict", "run=run", f"input={urls[1]}")
    assert status == 0, more
    seen = everything_written() + (printed + more).encode()
    assert urls[0].partition("?")[0].encode() in seen
    for secret in (KEY, SECRET, *(url.rpartition("=")[2] for url in urls)):
        assert secret.encode() not in seen
    assert len(list(Path("cache/stores").glob("*/*.csv"))) == 1


@pytest.mark.parametrize("given_in", ["override", "sweep", "yaml", "environment"])
def test_passwords_and_tokens_are_sent_and_kept_nowhere(cli, monkeypatch, given_in):
    class Guarded(RangeHandler):
        def translate_path(self, path):
            has_password = self.headers.get("Authorization") == "Basic YW5uOmh1c2gx"
            is_let_in = has_password and urlsplit(path).query == "raw=1&pass=hush2&token=hush3"
            return super().translate_path(path if is_let_in else "/none")

    Path("bucket").mkdir()
    write_table(Path("bucket/t.csv"))
    shutil.copy("bucket/t.csv", "bucket/u.csv")
    with web_server(Guarded) as web:
        url = f"{web.url}/t.csv?raw=1&pass=hush2&token=hush3".replace("//", "//ann:hush1@")
        monkeypatch.setenv("DATA_URL", url)
        write_file("conf/experiment/mine.yaml", f"# @package _global_\ndataset:\n  path: {url}\n")
        arguments = {
            "override": [f"dataset.path={url}"],
            "sweep": ["-m", f"dataset.path={url},{url.replace('t.csv', 'u.csv')}"],
            "yaml": ["-m", "experiment=mine"],
            "environment": ["dataset.path=${oc.env:DATA_URL}"],
        }
        status, printed = cli("train", *arguments[given_in], *QUICK)
        assert status == 0, printed
        printed += cli("train", f"dataset.path={url.replace('t.csv', 'none.csv')}")[1]
    assert "none.csv does not exist" in printed
    assert b"hush" not in everything_written() + printed.encode()


@pytest.mark.parametrize("web", [RangeHandler], indirect=True)
def test_urls_that_differ_only_in_their_query_are_two_files(web):
    first, second = (as_path(f"{web.url}/get?file={name}&token=1") for name in "ab")
    assert first != second
    assert first == as_path(f"{web.url}/get?file=a&token=2")
    assert request_for(str(second)).query == "file=b&token=1"


NAMES = st.text(st.characters(exclude_characters="/\\\0", codec="utf-8"), min_size=1, max_size=6)


@given(st.lists(NAMES.filter(lambda name: name not in (".", "..")), min_size=1, max_size=3))
def test_any_key_survives_as_a_path(names):
    url = "/".join(["s3://bucket", *names])
    path = as_path(without_secrets(url)).absolute()
    assert shown(path.as_posix()) == url
    assert request_for(str(path)).path == url.removeprefix("s3://bucket")
    assert np.array_equal(path.parts[-len(names) :], names)


@given(NAMES, st.sampled_from([None, "a/token=="]), st.booleans())
def test_the_signature_is_botocores(name, token, payer):
    credentials = ReadOnlyCredentials("key", "a/secret+", token)
    request = Request("https", "127.0.0.1:9000", f"/bucket/{quote(name)}")
    further = {"x-amz-request-payer": "requester"} if payer else {}
    theirs = AWSRequest("GET", f"https://{request.host}{request.path}", further)
    S3SigV4Auth(credentials, "s3", "eu-west-1").add_auth(theirs)
    ours = signed_headers(request, further, credentials, "eu-west-1", theirs.headers["X-Amz-Date"])
    assert ours["authorization"] == theirs.headers["Authorization"]


@pytest.mark.parametrize("web", [PlainHandler, RangeHandler], indirect=True)
@pytest.mark.parametrize("limit", ["1GB", "20kB"])
def test_shards_by_a_brace_pattern_whether_or_not_they_fit_the_cache(web, large_files, limit):
    formats.write("webdataset", Path("bucket"), *labelled_images(27, side=32))
    backdate()
    pattern, setting = "webdataset/shard-0000{00..18..9}.tar", f"loader.cache_limit={limit}"
    remote = loaded(f"dataset.path={web.url}/{pattern}", setting)
    assert bool(list(Path("cache").rglob("*.tar"))) == (limit == "1GB")
    assert remote == loaded(f"dataset.path=bucket/{pattern}", setting)
    assert not list(policy().temporary_path.glob("*.tar"))


@pytest.mark.parametrize("is_refused", [True, False])
@pytest.mark.parametrize("withheld", ["valid/_annotations.coco.json", "valid/"])
def test_a_part_that_is_withheld_does_not_pass_for_absent(web, withheld, is_refused):
    for part in ("train", "valid"):
        write_coco(f"bucket/set/{part}", 6)
        next(Path(f"bucket/set/{part}").rglob("*.json")).rename(
            f"bucket/set/{part}/_annotations.coco.json"
        )
    write_file("login.html", "<html>Who are you?</html>")
    backdate()
    fault = answer(403) if is_refused else answer(302, headers="Location: /login.html\r\n")
    web.interfere = lambda line: fault if line[0] == "G" and line.endswith(withheld) else None
    refusal([f"dataset.path={web.url}/set"], "set/valid", "403" if is_refused else "signing in")


def test_a_tables_images_that_are_refused_get_a_warning(photos, web, capsys):
    files = sorted(Path("bucket/photos/a").iterdir())
    rows = [f"photos/a/{file.name},{at / 7},{at % 2}\n" for at, file in enumerate(files * 2)]
    write_file("bucket/t.csv", "image,x,y\n" + "".join(rows))
    backdate()
    web.interfere = lambda line: answer(403) if "photos" in line else None
    loaded(f"dataset.path={web.url}/t.csv")
    assert "Images that the server refuses count as absent" in capsys.readouterr().err


@pytest.mark.parametrize("web", [RangeHandler], indirect=True)
@pytest.mark.parametrize("place", ["s3", "web"])
def test_an_object_that_changes_after_its_listing_is_not_read(place, web, s3):
    url = s3.url if place == "s3" else web.url
    for name in "abc":
        write_file(f"bucket/{name}.txt", "AAAA")
    paths = [existing_path(f"{url}/{name}.txt", "path") for name in "abc"]
    for name in "ac":
        write_file(f"bucket/{name}.txt", "BBBB")
    for path in paths:
        if path.stem == "b":
            assert feedline.read_file(path) == b"AAAA"
        else:
            with pytest.raises(feedline.FeedlineError, match="has changed since"):
                feedline.read_file(path)


def test_a_folder_of_tables_is_fetched_side_by_side(server):
    for index in range(20):
        write_file(f"bucket/rows/{index:02}.csv", f"x,y\n{index}.5,a\n2.5,b\n")
    backdate()
    server.delay_seconds = 0.02
    assert loaded(f"dataset.path={server.url}/rows") == loaded("dataset.path=bucket/rows")
    assert len(downloads(server)) == 20
    assert server.most_at_once > 8


@pytest.mark.parametrize("s3", [{"is_fixed": True}], indirect=True)
def test_a_large_folder_beside_a_table_is_not_paged_through(s3):
    write_table(Path("bucket/t.csv"))
    for index in range(2100):
        write_file(f"bucket/logs/{index}.log", "")
    loaded("dataset.path=s3://bucket/t.csv")
    assert [line for line in s3.requests if "continuation-token" in line] == []


def test_a_link_for_downloading_goes_by_the_name_that_it_leads_to(photos, web):
    shutil.make_archive("bucket/export", "zip", "bucket/photos")
    backdate()
    redirect = answer(302, headers="Location: /bucket/export.zip\r\n")
    web.interfere = lambda line: redirect if line.endswith("/ds/a1?key=k") else None
    assert loaded(f"dataset.path={web.url}/ds/a1?key=k") == loaded("dataset.path=bucket/photos")


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "http://ann:hush@127.0.0.1:9/t.csv?X-Amz-Signature=hush"],
        ["train", "dataset=csv", "dataset.path=ftp://127.0.0.1/t.csv?sv=1&sig=hush"],
        ["train", "dataset.path=s3://key:hush/hush@bucket/t.csv"],
        ["train", "hydra.run.dir=s3://bucket/run"],
        ["predict", "run=run", "input=t.csv", "output=s3://bucket/out.csv"],
    ],
)
def test_a_url_in_the_wrong_place_is_refused_without_its_secrets(cli, arguments):
    status, printed = cli(*arguments)
    assert status == 1
    assert "hush" not in printed
    assert not Path("s3:").exists()
