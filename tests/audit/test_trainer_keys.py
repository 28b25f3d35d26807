from audit.trainers import missing_keys
from gpumon.engines.trainers.framework import Framework, micro_batch


def test_a_flag_that_the_source_lacks_is_listed(tmp_path):
    (tmp_path / "cli.py").write_text('parser.add_argument("--share")\nparser.add_argument("--old_rows")\n')
    remedies, old = (micro_batch("--rows", "update"),), {"OldActor": {"--rows": "--old_rows"}}
    table = Framework(title="T", style="flags", fraction="--share", remedies=remedies, other_names=old)
    assert missing_keys(table, "", [tmp_path]) == ["--rows"]
    assert missing_keys(table, "OldActor", [tmp_path]) == []


def test_a_dotted_key_has_to_be_a_whole_path(tmp_path):
    (tmp_path / "_generated_ppo_trainer.yaml").write_text("rollout:\n  share: 0.5\nactor:\n  rows: 1\n")
    remedies = micro_batch("actor.rows", "update"), micro_batch("rollout.rows", "update")
    table = Framework(title="T", style="overrides", fraction="rollout.share", remedies=remedies)
    assert missing_keys(table, "", [tmp_path]) == ["rollout.rows"]
