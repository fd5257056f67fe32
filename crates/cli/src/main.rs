//! The `segmeta` command: arguments and output over the libraries. `docs/command.md` is its manual.
//!
//! ```text
//! segmeta --store etcd://localhost:2379 show segments --collection books --state flushed
//! ```

mod args;
mod backup;
mod change;
mod check;
mod explain;
mod lineage;
mod objects;
mod output;
mod show;
mod source;
mod status;
mod watch;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::args::{Cli, Command};
use crate::explain::{explain, internal_error};
use crate::output::{Output, note};

const FOUND_ERRORS: u8 = 1;
const FAILED: u8 = 2;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(run(cli));
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }));
    outcome.unwrap_or_else(|panic| Err(internal_error(&*panic))).unwrap_or_else(|error| {
        note(format_args!("error: {}", explain(&error)));
        ExitCode::from(FAILED)
    })
}

async fn run(Cli { command, options }: Cli) -> Result<ExitCode> {
    let out = &mut Output::new(options.format);
    let mut code = ExitCode::SUCCESS;
    match command {
        Command::Status => status::run(&options, out).await?,
        Command::Show(show) => show.run(&options, out).await?,
        Command::Lineage { segment, mermaid } => {
            lineage::run(segment, mermaid, &options, out).await?;
        }
        Command::Watch(watch) => watch.run(&options, out).await?,
        Command::Check => {
            if check::run(&options, out).await? > 0 {
                code = ExitCode::from(FOUND_ERRORS);
            }
        }
        Command::Backup { file } => backup::save(&file, &options, out).await?,
        Command::Restore { file } => backup::restore(&file, &options, out).await?,
        Command::Gc(gc) => gc.run(&options, out).await?,
        Command::Repair(repair) => repair.run(&options, out).await?,
        Command::Sort(sort) => sort.run(&options, out).await?,
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "segmeta", &mut script);
            out.raw().write_all(&script)?;
        }
    }
    out.flush()?;
    Ok(code)
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::args::Cli;

    #[test]
    fn every_command_line_in_the_manuals_parses() {
        Cli::command().debug_assert();
        for page in ["command.md", "runbook.md"] {
            let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
            let text = std::fs::read_to_string(path).unwrap();
            let in_blocks = text.lines().map(str::trim).filter(|line| line.starts_with("segmeta "));
            let inline = text.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
            let lines: Vec<_> =
                in_blocks.chain(inline.filter(|code| code.starts_with("segmeta "))).collect();
            assert!(lines.len() > 10, "{page}");
            for line in lines {
                let words =
                    line.split_whitespace().take_while(|word| !["|", ">", "#"].contains(word));
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{page}: {line}\n{error}");
                }
            }
        }
    }
}
