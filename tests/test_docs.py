from relcascade.report.reference import table_reference


def test_the_table_reference_is_that_of_the_declarations(pytestconfig):
    assert (pytestconfig.rootpath / "docs/table-reference.md").read_text() == table_reference() + "\n", "make docs"
