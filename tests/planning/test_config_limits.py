"""An oversized or recursive configuration is rejected with one line that names its source and the limit."""

import pytest
from support import write

import bench
from bench.distortions.sizes import checked_sizes
from bench.errors import UsageError


def build_bomb(template, first_value="x", level_count=12):
    """Each key under model.args refers nine times to the previous key. `template` has PREVIOUS and NINE(...)."""
    prefix, _, remainder = template.partition("NINE(")
    reference, _, suffix = remainder.partition(")")
    lines = [f"    a0: &a0 {first_value}"]
    for index in range(1, level_count):
        references = ",".join([reference.replace("PREVIOUS", f"a{index - 1}")] * 9)
        lines.append(f"    a{index}: &a{index} {prefix}{references}{suffix}")
    return "model:\n  args:\n" + "\n".join(lines) + "\n"


def nest_lists(depth):
    return "[" * depth + "]" * depth


ALIAS_BOMB = build_bomb("[NINE(*PREVIOUS)]")
STRING_BOMB = build_bomb("'NINE(${.PREVIOUS})'")
INTERPOLATION_LIMIT = r"model\.args\.a\d.* limit"
EXPERIMENTS = {
    "aliases": (ALIAS_BOMB, r"e\.yaml, line .* 10,000 values"),
    "merge keys": (build_bomb("{<<: [NINE(*PREVIOUS)]}", "{k: 1}"), r"e\.yaml, line .* 10,000 values"),
    "recursive alias": ("rows: &a [*a]", r"e\.yaml, line 1: rows has a recursive alias"),
    "recursive merge key": ("train: &a {<<: *a}", "train has a recursive alias"),
    "nested lists": (f"rows: {nest_lists(5000)}", r"e\.yaml, line 1: rows .* 32 levels"),
    "nested aliases": ("a0: &a0 1\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(50)), "32 levels"),
    "long ladder": (f"distortions: {{linf: {{ladder: {[*range(100_000)]}}}}}", r"linf\.ladder .* 10,000 values"),
    "large file": ("seed: 1\n" + "#" * 2**20, r"e\.yaml has .* 1,048,576"),
    "long string": ("title: " + "x" * 20_000, "title .* 16,384"),
    "long integer": ("seed: " + "9" * 5000, "seed .* 5,000 digits; the limit is 40"),
    "aliased strings": (f"title: &a {'x' * 16_000}\nrows: [{'*a,' * 5000}]", "rows .* 1,048,576 characters"),
    "relative interpolation": (STRING_BOMB, INTERPOLATION_LIMIT),
    "list interpolation": (build_bomb("[NINE('${model.args.PREVIOUS}')]"), INTERPOLATION_LIMIT),
    "oc.select": (build_bomb("'NINE(${oc.select:model.args.PREVIOUS})'"), INTERPOLATION_LIMIT),
    "oc.decode": (build_bomb("""'${oc.decode:"[NINE(\\${.PREVIOUS})]"}'"""), INTERPOLATION_LIMIT),
    "oc.create": (
        f"rows: |-\n  ${{oc.create:${{title}}}}\ntitle: {ALIAS_BOMB!r}".replace("'", '"'),
        "rows.* 10,000 values",
    ),
    "computed key": (build_bomb("'NINE(${model.${title}.PREVIOUS})'") + "title: args", INTERPOLATION_LIMIT),
    "nested interpolation": ("title: " + "${" * 2000 + "a" + "}" * 2000, "title .* 32 per string"),
    "nested resolver argument": (f"rows: ${{oc.create:{nest_lists(5000)}}}", "rows .* 32 levels"),
    "nested decoded string": (f"title: '{nest_lists(5000)}'\nrows: ${{oc.decode:${{title}}}}", "rows.* 32 levels"),
    "recursive interpolation": ("title: ${name}\nname: ${title}", "title: Recursive"),
    "recursive oc.select": ("title: ${oc.select:name}\nname: ${oc.select:title}", "title.* recursive"),
    "recursive containers": ("rows: ['${columns}']\ncolumns: ['${rows}']", "is recursive"),
    "invalid interpolation": ("title: ${a", r"e\.yaml"),
}


@pytest.fixture
def assert_rejected(cli, tmp_path):
    def check_error(files, arguments, pattern):
        config_directory = write(tmp_path, files)
        with pytest.raises(UsageError, match=pattern) as error:
            cli("run", *arguments, "--cfg", "job", "--resolve", "--config-dir", config_directory)
        assert "\n" not in str(error.value) and len(str(error.value)) < 500

    return check_error


@pytest.mark.parametrize("case", EXPERIMENTS)
def test_oversized_experiment_is_rejected(assert_rejected, case):
    text, pattern = EXPERIMENTS[case]
    assert_rejected({"experiment/e.yaml": text}, ["experiment=e"], pattern)


def test_interpolation_is_limited_during_a_merge(assert_rejected):
    files = {"experiment/base.yaml": STRING_BOMB, "experiment/e.yaml": "defaults: [base]\nmodel: {args: {a11: {k: 1}}}"}
    assert_rejected(files, ["experiment=e"], INTERPOLATION_LIMIT)


def test_interpolation_is_limited_across_files(assert_rejected):
    files = {f"recipe/r{index + 1}.yaml": "a: " + f"${{recipes.r{index}.a}}" * 9 for index in range(12)}
    assert_rejected(files | {"recipe/r0.yaml": "a: x"}, [], r"recipes\.r.* limit")


def test_value_count_is_limited_across_files(assert_rejected):
    files = {f"recipe/r{index}.yaml": f"a: &a {[0] * 70}\nb: [{'*a,' * 70}]" for index in range(3)}
    assert_rejected(files, [], r"r\d\.yaml: .* 10,000 values in total")


@pytest.mark.parametrize("group", ["experiment", "launcher"])
def test_includes_are_limited(assert_rejected, group):
    files = {f"{group}/f{index}.yaml": f"defaults: [f{index + 1}, f{index + 1}]" for index in range(40)}
    files |= {f"{group}/f40.yaml": "defaults: []", f"{group}/cycle.yaml": "defaults: [cycle]"}
    assert_rejected(files, [f"{group}=f0"], r"f0\.yaml .* 100 files")
    assert_rejected(files, [f"{group}=cycle"], r"cycle\.yaml extends itself")


OVERRIDES = {
    "nested lists": ([f"rows={nest_lists(5000)}"], "rows .* 32 levels"),
    "nested keys": (["+model.args" + ".a" * 5000 + "=1"], r"model\.args.* 32 levels"),
    "nested resolver argument": ([f"title=${{oc.create:{nest_lists(5000)}}}"], "title .* 32 levels"),
    "long ladder": ([f"distortions.linf.ladder={[*range(100_000)]}"], r"linf\.ladder .* 16,384"),
    "many values": ([f"distortions.linf.ladder={[1] * 2000}"], r"linf\.ladder .* 1,000 values"),
    "many overrides": (["seed=1"] * 2000, "2,000 overrides; the limit is 1,000"),
    "long integer": (["seed=" + "9" * 5000], "seed .* the limit is 40"),
    "shuffled range": (["-m", "seed=shuffle(range(0,1000000000000))"], "seed.* 1,000 values"),
    "recursive interpolation": (["title=${title}"], "title: "),
    "interpolation": (
        ["model.args.a0=x", *(f"model.args.a{index + 1}=" + f"${{.a{index}}}" * 9 for index in range(12))],
        INTERPOLATION_LIMIT,
    ),
}


@pytest.mark.parametrize("case", OVERRIDES)
def test_oversized_override_is_rejected(assert_rejected, case):
    assert_rejected({}, *OVERRIDES[case])


def test_large_valid_config_is_accepted(cli, tmp_path):
    text = "title: ${oc.select:name,run}-${seed}\n"
    text += f"model: {{args: {{a: {[*range(1000)]}, b: '${{.a}}', c: {nest_lists(30)}}}}}"
    config_directory = write(tmp_path / "conf", {"experiment/e.yaml": text})
    output = cli(
        "run", "experiment=e", "name=x", "launcher=slurm", "--cfg", "job", "--resolve", "-cd", config_directory
    )
    assert "title: x-0" in output and output.count("- 999\n") == 2


def test_size_that_overflows_a_float_is_rejected():
    with pytest.raises(UsageError, match="epsilons: ε overflows"):
        checked_sizes(bench.distortion("linf"), [10**400], "epsilons")
