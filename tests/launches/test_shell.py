"""The arguments that freezelint reads are those that bash passes, and each is found where it is written."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import arguments_of, launches_of, written

# ruff: noqa: E501
SCRIPTS = {
    "paths": "A=a B=b\nC=$A/$B/c\npython train.py --x=$A/$B/c $C $A-$B-c ${A}[0] a#b x=[a,b] 2>&1 --more >log | cat",
    "quotes": r"""A='x  y'; python train.py $A "$A" '$A' "" '' "a\"b\.c\\d" a\ b "a$" $'a\tb' "['q', 'v']" "$A"_$A""",
    "empty": 'E=; N=(); python train.py $E "$E" "${N[@]}" "$@" a${E}b ${E:-} "${E:-}" ${E:+x}',
    "defaults": 'X=${X:-a b}; : ${Y:=c}; Z=$1; python train.py $X "${1:-d e}" $Y ${Z:-z} ${X:+--x "$X"} ${U-${V:-v}}',
    "arrays": 'A=(--a "b c" # why\n d); A+=(e); A[1]=f; python train.py "${A[@]}" "${A[*]}" ${A[-1]} ${#A[@]} "${A[@]:1:2}"',
    "table": 'declare -A M=([s]=small ["l"]="la rge"); M[x]=y; K=l; python train.py "${M[$K]}" ${M[s]} ${M["x"]}',
    "options": 'O="--a 1 \\\n --b 2\n --c 3"\nO="$O --d"\nO+=" --e"\nP="$P --f"\npython train.py $O $P',
    "trimming": "P=a/b/c.tar.gz; python train.py ${P##*/} ${P#*/} ${P%.*} ${P%%.*} ${P/b/x} ${P//\\//-} ${P:2:3} ${P^^} ${#P}",
    "braces": "N=2; python train.py {a,b}c x{1..3} {08..10} y={a:1} z={a:1,b:2} '{a,b}' {1..$N} {a,{b,c}}",
    "numbers": "G=4; let H=G+1; ((G++)); python train.py $((128 / (G * $H))) $((-7 / 2)) $((G > 2 && !0)) $((2 ** 3 % 5))",
    "eval": """T="q v"; C="python train.py --t '$T'"; C+=" --u \\$T"; eval "$C"; eval $C; D="python train.py a"; $D""",
    "continued": "python train.py --a \\\n  1 `# why` \\\n  --b x\\\ny \\\n  # --c 2 \\\n  --d\npython train.py e \\ \n --f",
    "functions": 'f() { local a=$1; shift; python train.py $a "$@" $#; }\nfunction g { f "$@" z; }\na=o; g 1 "2 3"; f $a',
    "loops": "for a in x 'y z'; do for ((i=0; i<3; i++)); do [ $i = 1 ] && continue; python train.py $a $i; done; done",
    "while": "i=0; while [ $i -lt 2 ]; do python train.py $i; i=$((i+1)); done; for s in $(seq 4 5); do python train.py $s; done",
    "if": """M=lora; if [ -z "$M" -o "$M" = full ]; then A=1; elif [[ $M == l* && ! -z $M ]]; then A=2; else A=3; fi
        if ! [[ $M =~ ^(lora|x)$ ]]; then B=1; fi; test $A -gt 1 && C=y || C=n; python train.py $A ${B:-0} $C done""",
    "case": 'M=7b; case "$M" in 1b|3b) A=s;; *b) A=l\n;; *) exit 1;; esac; python train.py $A',
    "parsing": """set -- --m big -v; while [[ $# -gt 0 ]]; do case $1 in --m) M=$2; shift 2;; *) R+=("$1"); shift;; esac; done
        python train.py $M "${R[@]}" """,
    "getopts": 'set -- -m big -v; while getopts "m:v" o; do case $o in m) M=$OPTARG;; v) V=1;; esac; done; python train.py $M $V',
    "subshells": "A=1; (A=2; python train.py $A); A=3 true; echo | A=4; { A=$A$A; } >log; time python train.py $A",
    "documents": "read -r -d '' A <<EOF\n --a 1 \\\n --b it's\nEOF\nB=$(cat <<'E'\n$x it's\nE\n)\npython train.py $A $B",
    "fields": """IFS=, read -ra G <<< "0,1,2"; IFS=: read a b <<< "x:y:z"; T=(q v); J=$(IFS=,; echo "${T[*]}")
        python train.py ${#G[@]} $a $b $J $(echo 0,1 | tr ',' '\\n' | wc -l) $(printf '%s;' a b) $(basename a/b.c .c)""",
    "inner": """A=1; export B=2; bash -c 'python train.py "${A:-none}" $B $1' _ x; env B=3 sh -c "python train.py \\$B" """,
    "rare": "set -- a b; >log || exit; (:) >log 2>&1 && for x do python train.py $x; done",
    "broken": "python train.py 1\npython train.py 'never closed\npython train.py 3",
    "exit": "python train.py 1\nexit 0\npython train.py 2",
    "unicode": "# größe\nA=größe; python train.py $A 模型",
}


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_arguments_are_those_that_bash_passes(tmp_path, name):
    found = arguments_of(tmp_path, SCRIPTS[name])
    fake = tmp_path / "bin" / "python"
    fake.parent.mkdir()
    fake.write_text(
        f"#!{sys.executable} -IS\nimport json, sys\nprint(json.dumps(sys.argv[2:]), file=open('calls', 'a'))\n"
    )
    fake.chmod(0o755)
    environment = {"PATH": f"{fake.parent}:{os.defpath}", "LC_ALL": "C.UTF-8"}
    subprocess.run(["bash", "run.sh"], cwd=tmp_path, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    calls = dict.fromkeys((tmp_path / "calls").read_text().splitlines())
    assert list(dict.fromkeys(map(json.dumps, found))) == list(calls)


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_piece_stands_at_its_place(tmp_path, name):
    words = [word for launch in launches_of(tmp_path, SCRIPTS[name]) for word in launch.arguments]
    pieces = [piece for word in words for piece in word.pieces if piece.written_at]
    assert words
    assert [written(piece.written_at) for piece in pieces] == [piece.text.rstrip("\n") for piece in pieces]


@pytest.mark.parametrize(
    "script",
    [
        'T="--targets q_proj,v_prj"\npython train.py $T',
        'C="python train.py --targets q_proj,v_prj"\neval "$C"',
        'f() { T=${1:-q_proj,v_prj}; }\nf; python train.py --targets "$T"',
    ],
)
def test_a_pattern_is_placed_where_its_variable_gets_it(tmp_path, script):
    (launch,) = launches_of(tmp_path, script)
    place = launch.arguments[1].place_of(7, 12)
    assert (place.span.line, written(place), launch.found_at.span.line) == (1, "v_prj", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_as_people_save_it(tmp_path, encoding):
    script = "# 训练\nA=1\npython train.py \\\n  --a $A\n"
    assert launches_of(tmp_path, script.replace("\n", "\r\n").encode(encoding)) == launches_of(tmp_path, script)


def test_what_cannot_be_known_keeps_its_expression(tmp_path):
    (launch,) = launches_of(tmp_path, "python train.py --out runs/$(date +%s) $1 $((N * 2))")
    pieces = [(piece.text, piece.is_known) for word in launch.arguments[1:] for piece in word.pieces]
    assert pieces == [("runs/", True), ("$(date +%s)", False), ("$1", False), ("$((N * 2))", False)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("case $1 in a) T=q;; b) T=v;; *) exit 1;; esac; python train.py $1 $T", ["a q", "b v"]),
        (
            'M=$1; if [ "$M" = a ]; then T=q; else T=k; fi; if [ "$M" = b ]; then T+=v; fi; python train.py $T',
            ["k", "q", "kv"],
        ),
        ('[ $# -lt 1 ] && exit 1; if [ -z "$D" ]; then exit 1; fi; python train.py $D', ["$D"]),
        ('if [ -z "$M" ]; then M=small; fi; python train.py --m $M', ["--m small"]),
        ('[ -n "$R" ] && A="--resume $R"; python train.py --m 1 ${A:-}', ["--m 1"]),
        ("if nvidia-smi | grep -q A100; then T=q; else T=v; fi; python train.py $T", ["q", "v"]),
        ("C=(a b); python train.py ${C[$SLURM_ARRAY_TASK_ID]}", ["a", "b"]),
        ("while [ $# -gt 0 ]; do case $1 in --m) M=$2;; esac; shift; done; python train.py ${M:-d}", ["d"]),
        ("while read m; do python train.py $m; done < models.txt", ["$m"]),
        ("while true; do python train.py 1; sleep 9; done", ["1"]),
        (
            "for c in *.py; do python train.py $c; done; for c in *.no; do python train.py $c; done",
            ["train.py", "*.no"],
        ),
    ],
)
def test_every_arm_that_leads_to_another_launch(tmp_path, script, expected):
    assert list(map(" ".join, arguments_of(tmp_path, script))) == expected


@pytest.mark.parametrize(
    "script",
    [
        "f() { f; f; }; f",
        "source run.sh",
        "bash run.sh",
        "A=a; for i in {1..99}; do A=$A$A; done",
        "A=(a); for i in {1..99}; do A+=(${A[@]}); done",
        "echo " + "$(" * 2000,
        "if then fi )) esac ;; done",
    ],
    ids=range(7),
)
def test_a_script_without_end_keeps_its_first_launch(tmp_path, script):
    assert arguments_of(tmp_path, "python train.py 1\n" + script) == [["1"]]


FRAGMENTS = r"""python train.py bash -c eval source cd if then else fi for in do done case esac while read export local set
    shift function torchrun -m sbatch printf [ ] [[ ]] ( ) (( )) { } ${ $( $(( ` ' " $' \ ; ;; & && | < << <<< > = += A A= $A
    $1 $@ :- : / % # * , .. 0 -1 @ ! - ifeq endif define include call""".split()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*FRAGMENTS, *" " * 30, *"\n\n\n\t"]), max_size=30),
    st.sampled_from(["run.sh", "Makefile"]),
)
def test_any_text_is_read_without_a_fault(tmp_path_factory, fragments, name):
    root = tmp_path_factory.getbasetemp() / "fragments"
    assert all(launch.found_at.path == str(root / name) for launch in launches_of(root, "".join(fragments), name))
