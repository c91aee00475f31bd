"""No secret reaches the cache, the output or the lock. Every secret here is made up, and holds PLANTED."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from command_line import ENCODER, TRAINING

from freezelint import credentials
from freezelint.credentials import masked_arguments, without_credentials
from freezelint.engine.workers.rehearser import Rehearser
from freezelint.files.store import Store

pytest_plugins = ["command_line"]

PLANTED = "PLANTED"
WITH_TOKEN_IN_CLEAR = Path(__file__).parent.parent / "stored" / "version-1-with-token.lock"
FREEZE = """
    for name, parameter in model.named_parameters():
        parameter.requires_grad = name.startswith("head.")
"""
OPTIONS = """
    parser = argparse.ArgumentParser()
    parser.add_argument("-t", "--hub-token")
    parser.add_argument("--database")
    parser.add_argument("--depth", type=int, default=2)
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    model = Net(depth=args.depth)
"""
JOB = (ENCODER, OPTIONS, FREEZE, TRAINING)


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """Forgets the credentials of earlier commands, as each real command does."""
    monkeypatch.setattr(credentials, "_noted", set())
    return credentials._noted.clear


def leaks(project):
    """The files of the cache, and the lock, that hold a planted secret."""
    cached = [path for path in Path(os.environ["FREEZELINT_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert cached
    return [path for path in (*cached, *project.root.glob("*.lock")) if PLANTED.encode() in path.read_bytes()]


def forbid_rehearsals(monkeypatch):
    monkeypatch.setattr(Rehearser, "rehearse", lambda *_: pytest.fail("the cache was not used"))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("cannot reach 'postgres://me:p@ss/w0rd@db:5432/runs'", "cannot reach 'postgres://***@db:5432/runs'"),
        ("https://abc123@example.org/team/code.git", "https://***@example.org/team/code.git"),
        (
            "GET /w.bin?part=2&X-Amz-Signature=abc&sig=a%2F failed",
            "GET /w.bin?part=2&X-Amz-Signature=***&sig=*** failed",
        ),
        ("sent Bearer abc.123", "sent Bearer ***"),
        ("{'Authorization': 'Basic bWU6cHc='}", "{'Authorization': '***'}"),
        ("401 for hf_" + "aB3" * 11, "401 for ***"),
        ("ghp_" + "x" * 36 + " or AKIA" + "A" * 16, "*** or ***"),
        ("Client(user='me', password='two words')", "Client(user='me', password='***')"),
        ('{"wandb": {"apiKey": "abc"}}', '{"wandb": {"apiKey": "***"}}'),
        ("Server=db;Password=abc;Port=1", "Server=db;Password=***;Port=1"),
        ("with --hub-token abc123 and more", "with --hub-token *** and more"),
    ],
)
def test_credentials_in_text_are_masked(text, masked):
    assert without_credentials(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "--max-new-tokens 128 --tokenizer gpt2 --pad-token <pad> --eos-token END --freeze-keys backbone",
        "--target key_proj --label-key label --no-decay-key LayerNorm --pool-token mean --num-prompt-token 10",
        "--use-auth-token --push True --use-auth-token True --password-file /run/db --token-type jwt",
        "model.checkpoint_key=teacher model.cls_token=learned wandb.api_key=${oc.env:KEY} --second-pass fast",
        "http://localhost:8080/team/model@v2 hf://datasets/team/data@main ssh://git@example.org/a.git",
        '"token" matches nothing: did you mean "cls_token" or "attention.key"?',
        "argument --hub-token: expected one argument; give --hub-token VALUE",
        "--model team/sk-learn-baseline-for-tabular-data --revision 0a1b2c3d4e5f6a7b8c9d0a1b2c3d4e5f6a7b8c9d",
    ],
)
def test_innocent_text_is_left_alone(text):
    assert without_credentials(text) == text
    assert masked_arguments(text.split()) == text.split()


def test_a_password_that_is_a_common_word_is_masked_only_as_a_value(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "backbone")
    assert (
        without_credentials("\"backbone\" is unverified: int('backbone')") == "\"backbone\" is unverified: int('***')"
    )


def test_an_entry_of_the_cache_opens_only_with_its_secret(project):
    Store().save("traces", PLANTED, [PLANTED], secret="right")
    assert Store().load("traces", PLANTED, secret="right") == [PLANTED]
    assert Store().load("traces", PLANTED, secret="wrong") is Store().load("traces", PLANTED) is None
    assert leaks(project) == []


def test_the_cache_holds_no_value_whatever_its_name(project, monkeypatch):
    monkeypatch.setenv("COLOUR", "PLANTED-variable")
    project.write("settings.json", '{"flavour": "PLANTED-setting"}')
    project.write("model.yaml", "model: {_target_: torch.nn.Linear, in_features: PLANTED-field, out_features: 2}")
    script = """
        import json, os, sys
        values = [os.environ["COLOUR"], json.load(open("settings.json"))["flavour"], sys.argv[2]]
        for value in values:
            os.path.exists(value)
        other = Net(depth=int(" ".join(values)))
        for name, parameter in other.named_parameters():
            parameter.requires_grad = name.startswith("encoder.layers.1.")
    """
    project.write("train.py", *JOB, script)
    project.write("pyproject.toml", '[tool.freezelint]\nscripts."train.py".only = "--database PLANTED-argument"')
    time.sleep(0.05)  # A trace is not cached if a file may have changed under it.
    first = project.check()
    assert first.verdicts == {"head.": "matched", "encoder.layers.1.": "unverified"}
    assert "PLANTED-variable PLANTED-setting PLANTED-argument" in first.site("encoder.layers.1.")["reason"]
    assert "PLANTED-field" in first.only("FZ303")["message"]
    assert leaks(project) == []
    forbid_rehearsals(monkeypatch)
    assert project.check() == first


@pytest.mark.parametrize(
    "value",
    [
        'os.environ["DB_URL"]',
        'os.environ["MY_TOKEN"]',
        '"x" * 110 + os.environ["MY_TOKEN"]',
        "args.hub_token",
        'json.loads(open("settings.json").read())["db"]["password"]',
        'open("api_key.txt").read()',
    ],
)
def test_an_exception_loses_its_credentials(project, freezelint, monkeypatch, new_process, value):
    monkeypatch.setenv("DB_URL", "postgres://me:PLANTED@db/runs")
    monkeypatch.setenv("MY_TOKEN", "PLANTED" * 40)
    project.write("settings.json", '{"db": {"password": "PLANTED setting"}}')
    project.write("api_key.txt", "PLANTED-file\n")
    failing = f"""
        import json, os
        model = Net(depth=int({value}))
    """
    project.write("train.py", ENCODER, OPTIONS, failing, FREEZE.replace("head.", "encoder.layers.1."))
    time.sleep(0.05)  # A trace is not cached if a file may have changed under it.
    words = ("train.py", "--", "-t", "PLANTED-argument")
    first = freezelint("check", "--output-format", "json", *words)
    (site,) = json.loads(first.out)["sites"]
    assert site["verdict"] == "unverified"
    assert "raised ValueError: invalid literal" in site["reason"]
    forbid_rehearsals(monkeypatch)
    commands = [("check", "--output-format", name) for name in ("json", "full", "concise", "github", "sarif", "gitlab")]
    printed = []
    for command in (*commands, ("show",), ("show", "--output-format", "json"), ("lock",)):
        new_process()
        printed.append(freezelint(*command, *words))
    assert printed[0] == first
    assert [done for done in printed if PLANTED in done.out + done.err or "***" not in done.out] == []
    assert leaks(project) == []


def test_a_suggested_hint_and_a_refusal_hold_no_credential(project, freezelint):
    required = OPTIONS.replace("default=2", "required=True")
    project.write("train.py", ENCODER, required, FREEZE.replace("head.", "encoder.layers.11."))
    done = freezelint("check", "train.py", "--", "--hub-token", "PLANTED 1", "wandb.api_key=PLANTED2")
    assert "0 dead, 0 spare, 1 unverified" in done.out
    assert "--hub-token '***' wandb.api_key=*** --depth VALUE" in done.out
    done = freezelint("lock", "train.py", "--", "--api-key", "PLANTED3", "--password=PLANTED4")
    assert "refuses its arguments: unrecognized arguments: --api-key --password=***" in done.out
    assert PLANTED not in done.out


def test_a_forgotten_separator_does_not_print_the_token(freezelint, capsys):
    with pytest.raises(SystemExit):
        freezelint("check", "train.py", "--hub-token", "PLANTED")
    assert "unrecognized arguments: --hub-token ***" in capsys.readouterr().err


def test_an_internal_error_holds_no_credential(project, freezelint, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "PLANTED-token")
    monkeypatch.setattr("freezelint.engine.check.judge", lambda *_: int(os.environ["MY_TOKEN"]))
    project.write("train.py", *JOB)
    for debug in ("", "1"):
        monkeypatch.setenv("FREEZELINT_DEBUG", debug)
        done = freezelint("check", "--no-build")
        assert done.status == 2
        assert "invalid literal for int() with base 10: '***'" in done.err


def test_quoted_lines_and_fields_of_configs_hold_no_credential(project, freezelint):
    project.write("broken.yaml", "password: *PLANTED1\n")
    project.write("client.py", "def connect(api_key: int, size: int = 1): ...\n")
    project.write("model.yaml", "model: {_target_: client.connect, api_key: PLANTED2, sise: 2}\n")
    done = freezelint("check", "broken.yaml", "model.yaml")
    assert all(f"error {code}" in done.out for code in ("FZ001", "FZ301", "FZ303")), done.out
    assert "api_key: ********, sise: 2}\n" + "  | " + " " * 53 + "^^^^" in done.out
    assert PLANTED not in done.out
    assert leaks(project) == []


def test_a_hub_error_holds_no_credential(project, monkeypatch):
    # urllib refuses this address before it opens any connection.
    monkeypatch.setenv("HF_ENDPOINT", "http://me:PLANTED@localhost")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    project.write(
        "adapter_config.json",
        json.dumps({"peft_type": "LORA", "base_model_name_or_path": "team/model", "target_modules": ["q_proj"]}),
    )
    report = project.check()
    assert report.verdicts == {"q_proj": "unverified"}
    assert "could not be fetched" in report.site("q_proj")["reason"]
    assert PLANTED not in json.dumps(report)
    assert leaks(project) == []


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("--hub-token PLANTED", ["--hub-token", "***"]),
        ("--hub-token=/PLANTED/x", ["--hub-token=***"]),
        ("-t PLANTED", ["-t", "***"]),
        ("-t short", ["-t", "***"]),
        ("+wandb.api_key=PLANTED", ["+wandb.api_key=***"]),
        ("--database postgres://me:PLANTED@db/runs", ["--database", "postgres://***@db/runs"]),
    ],
)
def test_a_locked_job_keeps_its_entry_when_its_token_is_rotated(project, freezelint, new_process, given, written):
    def run(command, words):
        new_process()
        done = freezelint(command, "train.py", *(["--", *words.split()] if words else []))
        assert PLANTED not in done.out + done.err
        return done

    project.write("train.py", *JOB)
    given, rotated = f"--depth 3 {given}", f"--depth 3 {given.replace(PLANTED, PLANTED + '2')}"
    assert run("lock", given).status == 0
    lock = (project.root / "freezelint.lock").read_text()
    assert f"arguments = {json.dumps(['--depth', '3', *written])}" in lock
    for words in (given, rotated, ""):
        done = run("check", words)
        assert "1 locked job trains as the lock says" in done.out
        assert "1 matched" in done.out
    assert ": unchanged: " in run("lock", rotated).out
    assert (project.root / "freezelint.lock").read_text() == lock
    assert "the lock has no entry" in run("check", rotated.replace("3", "4")).out

    project.write("train.py", ENCODER, OPTIONS, FREEZE.replace("head.", "embed."), TRAINING)
    assert all("error FZ209" in run("check", words).out for words in (rotated, ""))
    assert leaks(project) == []


def test_run_finds_the_entry_of_a_rotated_token(project, freezelint):
    project.write("train.py", *JOB)
    assert freezelint("lock", "train.py", "--", "--hub-token", "PLANTED1").status == 0
    project.write("train.py", ENCODER, OPTIONS, FREEZE.replace("head.", "embed."), TRAINING)
    done = project.command("run", "train.py", "--hub-token", "PLANTED2")
    assert "error FZ209" in done.stderr
    assert "compared with the entry for `train.py --hub-token '***'`" in done.stderr
    assert PLANTED not in done.stdout + done.stderr
    assert leaks(project) == []


@pytest.mark.parametrize("can_be_rehearsed", [True, False])
def test_a_lock_with_tokens_in_clear_works_and_is_cleaned(project, freezelint, can_be_rehearsed):
    project.write("train.py", *JOB)
    lock = Path(shutil.copy(WITH_TOKEN_IN_CLEAR, project.root / "freezelint.lock"))
    assert project.check()["remarks"] == ["2 locked jobs train as the lock says"]
    rotated = project.check("train.py", arguments=["--hub-token", "PLANTED3"])
    assert rotated["remarks"] == ["1 locked job trains as the lock says"]
    if not can_be_rehearsed:
        project.write("train.py", "raise SystemExit")
    done = freezelint("lock")
    assert done.status == (0 if can_be_rehearsed else 1)
    assert PLANTED not in done.out
    assert [line for line in lock.read_text().splitlines() if "arguments" in line] == [
        'arguments = ["--hub-token", "***"]'
    ]
    assert leaks(project) == []


def test_hydra_rehearses_a_masked_entry(project, freezelint):
    script = """
        import hydra

        @hydra.main(config_path=".", config_name="config", version_base=None)
        def main(config):
            model = Net(depth=config.depth)
            for name, parameter in model.named_parameters():
                parameter.requires_grad = name.startswith("head.")
            optimizer = torch.optim.SGD(model.head.parameters(), lr=0.1)
            model(torch.ones(1, 4)).sum().backward()
            optimizer.step()

        main()
    """
    project.write("train.py", ENCODER, script)
    project.write("config.yaml", "depth: 2\ndb: null\nwandb: {api_key: null}\n")
    overrides = ("depth=3", "wandb.api_key=PLANTED1", "db=postgres://me:PLANTED2@db/runs")
    assert freezelint("lock", "train.py", "--", *overrides).status == 0
    report = project.check()
    assert report.verdicts == {"head.": "matched"}
    assert report["remarks"] == ["1 locked job trains as the lock says"]
    assert leaks(project) == []
