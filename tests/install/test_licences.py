from pathlib import Path

import pytest

from licences import LicenceError, licences_of, package_of


def test_a_library_is_known_by_its_name_without_the_hash():
    found = licences_of(
        [Path("libexif-0a1b2c3d.so.12.3.4"), Path("libheadrace_no_jbig-0a1b2c3d.so")]
    )
    assert found == {"libexif.so.12.3.4": "LGPL-2.1-or-later"}


@pytest.mark.parametrize("name", ["libjbig-0a1b2c3d.so.0", "libtiffxx-0a1b2c3d.so.6"])
def test_a_library_without_an_accepted_licence_is_refused(name):
    with pytest.raises(LicenceError, match=name.partition("-")[0]):
        licences_of([Path(name)])


@pytest.mark.skipif(not Path("/var/lib/dpkg").exists(), reason="needs Debian's package database")
def test_a_library_that_no_package_has_is_refused():
    with pytest.raises(LicenceError, match="libexif.so.0.0.0"):
        package_of("libexif.so.0.0.0")
