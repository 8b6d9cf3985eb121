import pickle

import pytest

from sft_dask.errors import DataWarning, InputError, StorageError, redacted


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("http://ann:hunter2@host:80/a.csv", "http://ann:***@host:80/a.csv"),
        ("sftp://ann@firm.org:hun@ter/2@host/a.csv", "sftp://ann@firm.org:***@host/a.csv"),
        ("redis://:hunter2@host", "redis://:***@host"),
        ("https://hunter2@host/a.csv", "https://***@host/a.csv"),
        (
            "zip://a.csv::simplecache::ftp://ann:hunter2@host/a.zip",
            "zip://a.csv::simplecache::ftp://ann:***@host/a.zip",
        ),
        ("cannot read https://host/a.csv?sv=1&sig=hunter2: 403", "cannot read https://host/a.csv?***: 403"),
        ("403, url='https://host/a?X-Amz-Signature=hunter2'", "403, url='https://host/a?***'"),
        ("failed with url: /a.csv?token=hunter2 (timeout)", "failed with url: /a.csv?*** (timeout)"),
    ],
)
def test_secrets_are_removed(text, shown):
    assert redacted(text) == shown == redacted(shown)
    for kind in (InputError, StorageError, DataWarning):
        error = pickle.loads(pickle.dumps(kind(text)))
        assert str(error) == shown
        assert "hunter2" not in repr(error)


@pytest.mark.parametrize(
    "text",
    [
        "http://host:80/a@2x.csv",
        "abfs://data@firm.net/a",
        "s3://b/part-?.csv",
        "Did you mean 'a'? Or b=1",
        "/a:b@c",
    ],
)
def test_other_text_is_kept(text):
    assert redacted(text) == text
