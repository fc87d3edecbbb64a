//! `lastcall memory`: runs a program, or finds one that runs, and reports who holds its GPU memory.

mod options;
mod running;

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use self::options::Format;
pub use self::options::{Options, command};
use crate::console::{self, tell};
use crate::findings::{Outcome, OwnCode, Symbols};
use crate::ledger::memory::now;
use crate::mode::Mode;
use crate::output::{self, OutputFile};
use crate::report::memory::text;
use crate::report::wording::size;
use crate::supervise::{self, Run, Supervisor};
use crate::usage::{self, Usage};

pub fn main(options: &Options) -> Result<u8, String> {
    // A bad option or file should fail before a long run does.
    let mut symbols = Symbols::new(OwnCode::new(&options.own_paths)?);
    output::require_distinct(&Vec::from_iter(options.outputs.iter().map(|(_, path)| path)), &[])?;
    let found = options.process.map(running::find_folder).transpose()?;
    let files =
        options.outputs.iter().map(|(format, path)| Ok((*format, OutputFile::create(path)?)));
    let files = files.collect::<Result<Vec<(Format, _)>, String>>()?;

    let usage = match found {
        Some(folder) => read(&folder, None, Vec::new(), &mut symbols)?,
        None => {
            let mut sign = None;
            let mode = |folder: std::path::PathBuf| {
                sign = running::put_up_sign(&folder)
                    .inspect_err(|error| tell(&format!("--pid will not work: {error}")))
                    .ok();
                Mode::Memory { folder }
            };
            let Run { folder, outcome, unseen } =
                Supervisor::new()?.run(mode, &options.program, None, |_| {})?;
            drop(sign);
            read(folder.path(), Some(outcome), unseen, &mut symbols)?
        }
    };

    if !options.has_log {
        let _ = match options.process {
            Some(_) => std::io::stdout().write_all(text::write(&usage).as_bytes()),
            // The program's last line may have no end.
            None => std::io::stderr().write_all(format!("\n{}", text::write(&usage)).as_bytes()),
        };
    }
    // One file's failure does not cost the others.
    let written: Vec<_> =
        files.into_iter().map(|(format, file)| file.write(&format(&usage))).collect();
    written.into_iter().collect::<Result<(), _>>()?;
    if let Some(signal) = usage.outcome.as_ref().and_then(|outcome| outcome.status?.signal()) {
        supervise::end_by(signal);
    }
    Ok(status(options, &usage))
}

fn read(
    folder: &Path,
    outcome: Option<Outcome>,
    mut unseen: Vec<String>,
    symbols: &mut Symbols,
) -> Result<Usage, String> {
    let (devices, troubles) = usage::devices(folder, now(), symbols)
        .map_err(|error| format!("cannot read the results in {folder:?}: {error}"))?;
    unseen.extend(troubles);
    Ok(Usage { devices, outcome, unseen })
}

/// The program's own, unless it succeeded and growth was forbidden. What was not seen cannot pass then.
fn status(options: &Options, usage: &Usage) -> u8 {
    match (usage.outcome.as_ref().and_then(Outcome::failure), options.most_growth) {
        (Some(failure), _) => failure,
        (None, Some(most)) if usage.growth() > most => {
            tell(&format!(
                "the growth of {} is more than the {} allowed",
                size(usage.growth()),
                size(most)
            ));
            console::FINDINGS
        }
        (None, Some(_)) if !usage.unseen.is_empty() => console::BAD_USAGE,
        (None, Some(_)) if usage.devices.is_empty() => console::NO_DRIVER,
        (None, _) => console::CLEAN,
    }
}
