//! Parses option values as people type them. Each error completes clap's "invalid value" message.

use std::time::Duration;

/// The PIDs in one argument.
#[derive(Clone)]
pub struct PidList(pub Vec<u32>);

/// Parses PIDs separated by commas or whitespace, as `pgrep` and `pidof` print them.
pub fn parse_pids(text: &str) -> Result<PidList, String> {
    let words = text.split(|character: char| character == ',' || character.is_whitespace());
    let parse_word = |word: &str| {
        word.parse()
            .map_err(|_| format!("{word} is not a PID; to find processes by name, use --name"))
    };
    let pids =
        words.filter(|word| !word.is_empty()).map(parse_word).collect::<Result<Vec<_>, _>>()?;
    if pids.is_empty() {
        return Err("it has no PID; check that pgrep finds the process".to_owned());
    }
    Ok(PidList(pids))
}

/// Parses the PID of a command that reads one process.
pub fn parse_single_pid(text: &str) -> Result<u32, String> {
    match parse_pids(text)?.0[..] {
        [pid] => Ok(pid),
        ref pids => Err(format!(
            "it has {} PIDs, and this command reads one process; choose one",
            pids.len()
        )),
    }
}

/// Parses a rate such as `997`, `99Hz`, `1k` or `2.5 kHz`.
pub fn parse_rate(text: &str) -> Result<u32, &'static str> {
    let text = text.trim().to_lowercase();
    let number = text.strip_suffix("hz").unwrap_or(&text);
    let (number, scale) = number.strip_suffix('k').map_or((number, 1.0), |number| (number, 1000.0));
    let rate = number.trim().parse::<f64>().map_or(0.0, |number| number * scale);
    // `1.000` may be meant as a thousand.
    let is_complete = (rate - rate.round()).abs() < 1e-6 && (scale > 1.0 || !number.contains('.'));
    if is_complete && (1.0..=f64::from(u32::MAX)).contains(&rate) {
        return Ok(rate.round() as u32);
    }
    Err("it must be a whole number of samples a second above zero, such as 99, 997 or 10k")
}

/// Parses a time such as `500ms`, `2m` or `1h 30m`. A number alone is in seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if let Ok(seconds) = text.parse() {
        return Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string());
    }
    if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M is ambiguous, because it also means months; write m for minutes".to_owned());
    }
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| "it must be a time such as 10 (seconds), 500ms, 2m or 1h30m".to_owned())
}

/// Parses a time above zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = Some(parse_time(text)?).filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| "it must be longer than zero".to_owned())
}

/// Parses the length of a series' interval.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = Some(parse_time(text)?).filter(|interval| interval.as_secs() > 0);
    interval.ok_or_else(|| "it must be a second or longer".to_owned())
}

/// Parses percentage points.
pub fn parse_points(text: &str) -> Result<f64, &'static str> {
    let points = parse_percentage(text).filter(|points| (0.0..=100.0).contains(points));
    points.ok_or("it must be a number from 0 to 100")
}

/// Parses CPU usage, in percent of one core.
pub fn parse_load(text: &str) -> Result<f64, &'static str> {
    let percent = parse_percentage(text).filter(|percent| percent.is_finite() && *percent > 0.0);
    percent.ok_or("it must be a percentage of one core above zero, such as 80% or 400%")
}

fn parse_percentage(text: &str) -> Option<f64> {
    text.trim().trim_end_matches('%').trim_end().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_accept_bare_seconds_and_any_case() {
        for (text, millis) in [
            ("10", 10_000),
            ("0.5", 500),
            (" 10 S\r", 10_000),
            ("1.5s", 1500),
            ("1m30s", 90_000),
            ("2 Min", 120_000),
            ("250MS", 250),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["1M", "1h 30M"] {
            assert!(parse_duration(text).unwrap_err().contains("ambiguous"));
        }
        for text in ["", "0", "-1", "inf", "nan", "1:30", "1,5s", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rates_accept_units() {
        for (text, rate) in
            [("997", 997), ("1k", 1000), ("1K", 1000), ("2.3 kHz", 2300), ("99Hz", 99)]
        {
            assert_eq!(parse_rate(text), Ok(rate), "{text}");
        }
        for text in ["0", "1.5", "1.000", "1,000", "1M", "k", "5000000k"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn pid_lists_accept_any_separator() {
        for text in ["1,2", "1 2", "1\n2\n", " 1, 2,", "1\r\n2"] {
            assert_eq!(parse_pids(text).unwrap().0, [1, 2], "{text:?}");
        }
        assert!(parse_pids(" \n").is_err() && parse_single_pid("1\n2").is_err());
    }
}
