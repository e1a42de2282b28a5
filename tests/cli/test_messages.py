from relay_ops.cli.messages import report


def test_a_list_keeps_its_lines_and_other_control_characters_are_spelled_out(capsys):
    report("error", "2 nodes:\n  a\nb\n  c\x1b[2J")
    assert capsys.readouterr().err == "relay-ops: error: 2 nodes:\n  a\\nb\n  c\\x1b[2J\n"
