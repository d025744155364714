"""Times as people and programs write them."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tomd.inference.files.positions import row_time
from tomd.inference.files.times import joined, parse_time

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2025, 7, 14, 12, 30, tzinfo=UTC).timestamp()


def test_every_spelling_of_one_instant_gives_that_instant():
    spellings = [
        *("1752496200", "1752496200,0", "1752496200000", "1752496200000000", "1752496200000000000", "1.7524962e+09"),
        *("20250714143000", "202507141430", "20250714143000000", "20250714143000.0", "20250714T123000Z"),
        *("2025-07-14 14:30", "2025-07-14t12:30:00z", "2025-07-14T14:30:00,000", "2025:07:14 14:30:00"),
        *("14.7.2025 14.30.00", "14.07.25 14.30", "14-Jul-25 2:30 PM", "7/14/2025 2:30:00\u202fPM", "14/07/2025 14:30"),
        *("Mon Jul 14 2025 15:30:00 GMT+0300 (Eastern European Summer Time)", "Mon, 14 Jul 2025 12:30:00 GMT"),
        *("2025-07-14 08:30 UTC-4", "2025-07-14 18:00 GMT+05:30", "2025-07-14 15:30:00 +0300 EEST"),
        *("2025-07-14 08:30:00 EDT", "Mon Jul 14 05:30:00 PDT 2025", "2025-07-14 13:30 CET", "2025-07-14 12:30 UTC"),
        *("2025-07-14T21:30:00+09:00[Asia/Tokyo]", "2025-07-14 08:30:00 America/New_York", "2025-07-14 08:30 (EDT)"),
    ]
    assert {each: parse_time(each, BERLIN)[0] for each in spellings} == dict.fromkeys(spellings, NOON)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("2025-07-14 07:30 CDT", "'CDT' may mean UTC-05:00 or UTC-04:00"),
        ("2025-07-14 18:00 IST", "'IST' may mean"),
        ("2025-07-14 18:00 QQT", "'QQT' is not known"),
        ("2025-07-14 18:00 Mars/Olympus", "is not known"),
        ("25-07-14 14:30", "more than one date"),
        ("250714143000", "neither a Unix time nor"),
        ("1.7525E+12", "rounded by a spreadsheet"),
        ("nan", "neither a Unix time nor"),
        ("-5", "not a time since 1970"),
    ],
)
def test_a_time_that_is_not_certain_is_refused_with_the_cause(cell, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(cell, BERLIN)


def test_an_abbreviation_that_the_site_uses_is_the_sites():
    assert parse_time("2025-07-14 07:30 CDT", ZoneInfo("America/Chicago"))[0] == NOON
    assert parse_time("2025-07-14 08:30 CDT", ZoneInfo("America/Havana"))[0] == NOON


def test_a_heading_or_a_column_gives_the_zone_of_a_time_that_has_none():
    clocks = {"Time (UTC)": 12, "time_utc": 12, "UTC Time": 12, "Time [GMT+3]": 15, "Time (EDT)": 8, "Time (s)": 14}
    for heading, hour in (clocks | {"Time (Asia/Tokyo)": 21, "Local time": 14, "FIX TIME": 14}).items():
        assert row_time(f"2025-07-14 {hour:02}:30", "", {"time": heading}, BERLIN)[0] == NOON, heading
        assert row_time("2025-07-14T12:30Z", "Pacific Time", {"time": heading}, BERLIN)[0] == NOON
    assert row_time("2025-07-14 12:30", "", {"time": "Time", "date": "Date (UTC)"}, BERLIN)[0] == NOON
    assert row_time("2025-07-14 21:30", "Asia/Tokyo", {}, BERLIN)[0] == NOON
    with pytest.raises(ValueError, match="'Pacific Time' is not known"):
        row_time("2025-07-14 05:30", "Pacific Time", {}, BERLIN)


def test_a_date_is_never_dropped_from_a_time_of_day():
    for date, time in [("20250714", "143000"), ("2025-07-14", "14:30"), ("14.7.2025", "14.30.00"), ("3", "1752496200")]:
        assert parse_time(joined(date, time), BERLIN)[0] == NOON
    with pytest.raises(ValueError, match="seconds or a time of day"):
        joined("2025-07-14", "52200")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(10**9, 2 * 10**9),
    st.integers(-48, 56),
    st.sampled_from(["%a %b %d %Y %H:%M:%S GMT%z", "%Y-%m-%d %H:%M:%S %Z", "%d.%m.%Y %H:%M:%S %z", "%Y%m%d%H%M%S"]),
)
def test_any_instant_reads_back_at_any_offset(t, quarters, form):
    zone = timezone(timedelta(minutes=15 * quarters))
    assert parse_time(datetime.fromtimestamp(t, zone).strftime(form), BERLIN if "z" in form.lower() else zone) == (t, 0)
