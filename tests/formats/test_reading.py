from relcascade.formats.reading import read_text


def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path):
    text = f"query,position,product_id,title\nred sofa,1,001,{'看钵厉慈' * 5}\nred sofa,2,002,Poêle Café\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "a.csv").write_text(text, encoding=encoding)
        assert read_text(tmp_path / "a.csv", None) == text
