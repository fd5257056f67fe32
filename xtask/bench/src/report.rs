//! Repeats, medians and the rows of the table.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

/// What a case measures.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Nanos,
    Millis,
    Bytes,
    PerSecond,
}

impl Unit {
    fn label(self) -> &'static str {
        match self {
            Self::Nanos => "ns",
            Self::Millis => "ms",
            Self::Bytes => "B/segment",
            Self::PerSecond => "per s",
        }
    }

    fn ratio(self, [ours, baseline]: [f64; 2]) -> f64 {
        if self == Self::PerSecond { ours / baseline } else { baseline / ours }
    }
}

/// The figures of one row.
pub(crate) struct Measurement {
    /// Set on a case's further rows, which have no target.
    pub(crate) suffix: Option<&'static str>,
    pub(crate) unit: Unit,
    /// Ours and the baseline's, for each repeat.
    pub(crate) samples: Vec<[f64; 2]>,
}

/// Repeats `round`, which measures both sides, so that a noisy moment hits them alike.
pub(crate) fn repeat(
    unit: Unit,
    times: usize,
    mut round: impl FnMut() -> Result<[f64; 2]>,
) -> Result<Vec<Measurement>> {
    let samples = (0..times).map(|_| round()).collect::<Result<_>>()?;
    Ok(vec![Measurement { suffix: None, unit, samples }])
}

/// The value that `share` of `values`, which must not be empty, lie below.
pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// One line of the table, and one element of the JSON array.
#[derive(Serialize)]
pub(crate) struct Row {
    case: String,
    ours: f64,
    baseline: f64,
    unit: &'static str,
    ratio: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<f64>,
    /// The range of the repeats' ratios, as a share of their median.
    spread: f64,
}

impl Row {
    pub(crate) fn new(case: &str, target: Option<f64>, measurement: &Measurement) -> Self {
        let Measurement { suffix, unit, samples } = measurement;
        let [ours, baseline] = [0, 1].map(|side| quantile(samples.iter().map(|s| s[side]), 0.5));
        let [low, median, high] =
            [0.0, 0.5, 1.0].map(|share| quantile(samples.iter().map(|s| unit.ratio(*s)), share));
        let (stem, size) = case.strip_suffix("_10k").map_or((case, ""), |stem| (stem, "_10k"));
        Self {
            case: format!("{stem}{}{size}", suffix.unwrap_or_default()),
            ours,
            baseline,
            unit: unit.label(),
            ratio: unit.ratio([ours, baseline]),
            target: target.filter(|_| suffix.is_none()),
            spread: (high - low) / median,
        }
    }

    pub(crate) fn heading() -> String {
        line(["case", "ours", "baseline", "unit", "ratio", "target", "spread"])
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&line([
            &self.case,
            &format!("{:.1}", self.ours),
            &format!("{:.1}", self.baseline),
            self.unit,
            &format!("{:.2}", self.ratio),
            &self.target.map(|target| target.to_string()).unwrap_or_default(),
            &format!("{:.0}%", self.spread * 100.0),
        ]))
    }
}

fn line([case, ours, baseline, unit, ratio, target, spread]: [&str; 7]) -> String {
    format!("{case:<34} {ours:>12} {baseline:>12} {unit:<9} {ratio:>8} {target:>6} {spread:>6}")
}

#[cfg(test)]
mod tests {
    use super::{Measurement, Row, Unit};

    #[test]
    fn a_ratio_above_one_is_in_our_favour_in_every_unit() {
        let ratio = |unit| {
            let samples = vec![[9.0, 8.0], [2.0, 8.0], [1.0, 8.0]];
            Row::new("case", None, &Measurement { suffix: None, unit, samples }).ratio
        };
        assert_eq!([ratio(Unit::Nanos), ratio(Unit::PerSecond)], [4.0, 0.25]);
    }
}
