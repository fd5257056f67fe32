//! Carries the figures of `target/bench.json` into `docs/performance.md`, and draws their chart.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

/// What the page and the chart show of a [`Row`](crate::report::Row).
#[derive(Deserialize)]
struct Figures {
    case: String,
    ours: f64,
    baseline: f64,
    unit: String,
    ratio: f64,
    target: Option<f64>,
    spread: f64,
}

/// Refreshes the page and its chart from the last run, which must have had all the page's cases.
pub(crate) fn run(target: &Path) -> Result<()> {
    let (rows, docs) = (read(target)?, target.with_file_name("docs"));
    let page = docs.join("performance.md");
    fs::write(&page, refresh(&fs::read_to_string(&page)?, &rows)?)?;
    fs::write(page.with_extension("svg"), chart(&rows))?;
    println!("wrote {} and its chart", page.display());
    Ok(())
}

/// Draws the last run as `bench.svg`.
pub(crate) fn draw(target: &Path) -> Result<()> {
    Ok(fs::write(target.join("bench.svg"), chart(&read(target)?))?)
}

fn read(target: &Path) -> Result<Vec<Figures>> {
    let json = fs::read(target.join("bench.json")).context("run `cargo xtask bench` first")?;
    Ok(serde_json::from_slice(&json)?)
}

/// Replaces the last five cells of each table row that has seven and starts with a case.
fn refresh(page: &str, rows: &[Figures]) -> Result<String> {
    let line = |line: &str| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let ["", name, work, _, _, _, _, _, ""] = cells[..] else { return Ok(line.to_owned()) };
        let Some(case) = name.strip_prefix('`').and_then(|name| name.strip_suffix('`')) else {
            return Ok(line.to_owned());
        };
        let row = rows.iter().find(|row| row.case == case);
        let row = row.with_context(|| format!("the last run had no case {case}"))?;
        let (ours, other) = (amount(row.ours, &row.unit)?, amount(row.baseline, &row.unit)?);
        let bold = if row.target.is_some_and(|target| row.ratio < target) { "**" } else { "" };
        let target = row.target.map(|target| target.to_string()).unwrap_or_default();
        let (ratio, spread) = (rounded(row.ratio), row.spread * 100.0);
        Ok(format!(
            "| {name} | {work} | {ours} | {other} | {bold}{ratio}{bold} | {target} | {spread:.0}% |"
        ))
    };
    Ok(page.split('\n').map(line).collect::<Result<Vec<_>>>()?.join("\n"))
}

fn amount(value: f64, unit: &str) -> Result<String> {
    Ok(match unit {
        "ns" => duration(value),
        "ms" => duration(value * 1e6),
        "per s" => format!("{}/s", grouped(value)),
        "B/segment" => format!("{} B", grouped(value)),
        _ => bail!("cannot print the unit {unit:?}"),
    })
}

/// Up to three digits, in the unit that suits them.
pub(crate) fn duration(nanos: f64) -> String {
    let larger = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")].into_iter().find(|unit| nanos >= unit.0);
    let (size, unit) = larger.unwrap_or((1.0, "ns"));
    let digits = rounded(nanos / size);
    let is_fraction = digits.contains('.');
    let digits =
        if is_fraction { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits} {unit}")
}

fn rounded(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => grouped(value),
    }
}

fn grouped(value: f64) -> String {
    match value.round() as u64 {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", grouped((large / 1000) as f64), large % 1000),
    }
}

/// A bar for each row that has a target. Middle tones on no background suit light and dark pages.
fn chart(rows: &[Figures]) -> String {
    const GREY: &str = "#768390";
    let bars = Vec::from_iter(rows.iter().filter_map(|it| Some((&it.case, it.ratio / it.target?))));
    let x = |share: f64| (340.0 + 56.0 * share.clamp(0.25, 32.0).log2()).round();
    let text = |x: f64, y: usize, anchor: &str, text: &str| {
        format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>"#)
    };
    let bottom = 48 + 18 * bars.len();
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{}" font-family="sans-serif" font-size="12" fill="{GREY}">"#,
            bottom + 8
        ),
        text(x(1.0), 16, "middle", "Ratio as a multiple of its target; to the right is better"),
    ];
    for (tick, opacity) in [(0.25, 0.3), (1.0, 1.0), (4.0, 0.3), (16.0, 0.3)] {
        let at = x(tick);
        lines.push(text(at, 38, "middle", &format!("{tick}×")));
        lines.push(format!(
            r#"<path d="M{at} 44V{bottom}" stroke="{GREY}" stroke-opacity="{opacity}"/>"#
        ));
    }
    for (number, (case, share)) in bars.into_iter().enumerate() {
        let (y, colour) = (48 + 18 * number, if share < 1.0 { "#d9730d" } else { "#2f81f7" });
        let (left, right) = (x(share.min(1.0)), x(share.max(1.0)));
        lines.extend([
            text(215.0, y + 10, "end", case),
            format!(r#"<path d="M{left} {y}H{right}v12H{left}z" fill="{colour}"/>"#),
            text(right + 5.0, y + 10, "start", &format!("{}×", rounded(share))),
        ]);
    }
    lines.join("\n") + "\n</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::{Figures, chart, refresh};

    fn rows() -> Vec<Figures> {
        let json = r#"[
            {"case": "a", "ours": 52920.4, "baseline": 5636, "unit": "per s", "ratio": 9.391,
             "target": 15, "spread": 0.08},
            {"case": "b", "ours": 1700, "baseline": 100.2, "unit": "ms", "ratio": 61, "spread": 0}
        ]"#;
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn only_the_figures_change_and_a_miss_is_bold() {
        let page = "| `a` | A | 1 | 2 | 3 | 4 | 5 |\n| `b` | B | | | | | |\n| `a` | Cause |\n";
        let expected = "| `a` | A | 52,920/s | 5,636/s | **9.39** | 15 | 8% |\n\
                        | `b` | B | 1.7 s | 100 ms | 61.0 |  | 0% |\n| `a` | Cause |\n";
        assert_eq!(refresh(page, &rows()).unwrap(), expected);
        assert!(refresh(page, &rows()[..1]).unwrap_err().to_string().contains("no case b"));
    }

    #[test]
    fn the_chart_shows_the_rows_that_have_a_target() {
        let chart = chart(&rows());
        assert!(chart.contains(">a<") && chart.contains(">0.63×<") && !chart.contains(">b<"));
    }
}
