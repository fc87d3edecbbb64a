//! The sentences and tables that the text and the page share.

use crate::findings::names::file_name;
use crate::findings::{Location, Owner};
use crate::ledger::memory::MOST_STACKS;
use crate::report::wording::{count, outcome_text, short_frame_text, size, source_line};
use crate::usage::{Amount, Device, Ending, Holder, Row, Usage, outside_frameworks};

/// How many of the user's lines a table names, and how many callers of a line that grew.
const MOST_LINES: usize = 6;
const MOST_CALLERS: usize = 2;
const LONGEST_SOURCE: usize = 80;

/// A heading, and the indented lines under it.
pub struct Section {
    pub heading: String,
    pub lines: Vec<String>,
}

/// What a user came for: why the program ran out of memory, and what grew.
pub fn verdict(usage: &Usage) -> Vec<Section> {
    if usage.devices.is_empty() {
        return vec![Section {
            heading: "no allocation of GPU memory was seen".into(),
            lines: Vec::new(),
        }];
    }
    let failures = usage.devices.iter().filter(|_| usage.has_failed());
    let mut sections: Vec<_> = failures.filter_map(|device| out_of_memory(usage, device)).collect();
    sections.push(growth(usage));
    sections
}

fn out_of_memory(usage: &Usage, device: &Device) -> Option<Section> {
    let failure = device.failure.as_ref()?;
    let heading = format!(
        "out of memory: {} failed on {}, after {}",
        request_text(failure.bytes),
        place_text(usage, device),
        duration(failure.time)
    );
    let mut lines = vec![format!("asked for by {}", holder_with_source(&failure.asker, ""))];
    lines.extend(table("held at that moment", device, |row| row.at_failure));
    Some(Section { heading, lines })
}

fn request_text(bytes: u64) -> String {
    if bytes == 0 { "a request".into() } else { format!("a request for {}", size(bytes)) }
}

fn growth(usage: &Usage) -> Section {
    let growing = usage.growing();
    let heading = match growing.len() {
        0 => "no line kept growing".into(),
        lines => {
            format!("{} kept growing, by {}", count(lines as u64, "line"), size(usage.growth()))
        }
    };
    let mut lines = Vec::new();
    for &(device, row, growth) in growing.iter().take(MOST_LINES) {
        let freed =
            if growth.is_freed_at_end { ", and freed only as the program ended" } else { "" };
        lines.push(holder_with_source(&row.holder, ""));
        lines.push(format!(
            "  grew by {} at {}, on {}{freed}",
            size(growth.bytes),
            rate(growth.bytes_per_second),
            place_text(usage, device)
        ));
        lines.extend(row.growth.iter().flat_map(|(_, frames)| path_lines(frames, &row.holder)));
    }
    if let Some(rest) = growing.get(MOST_LINES..).filter(|rest| !rest.is_empty()) {
        lines.push(format!("and {}; --json has them all", count(rest.len() as u64, "more line")));
    }
    Section { heading, lines }
}

/// Where in an installed package a line's call led, and who called the line.
fn path_lines(frames: &[Location], holder: &Holder) -> Vec<String> {
    let Some(own) = frames.iter().position(|frame| Some(frame) == holder.line()) else {
        return Vec::new();
    };
    let inner = outside_frameworks(&frames[..own])
        .map(|frame| format!("  allocated in {}", short_frame_text(frame)));
    let callers = frames[own + 1..]
        .iter()
        .filter(|frame| frame.owner == Owner::User && frame.function.is_some());
    let callers: Vec<_> = callers.take(MOST_CALLERS).map(short_frame_text).collect();
    let outer = (!callers.is_empty()).then(|| format!("  called from {}", callers.join(", from ")));
    inner.into_iter().chain(outer).collect()
}

/// The peak of one device, and what was held at the end.
pub fn device_section(usage: &Usage, device: &Device) -> Section {
    let mut arguments = device.process.arguments.clone();
    arguments.iter_mut().take(1).for_each(|program| *program = file_name(program).into());
    let name = device.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let heading = format!(
        "{}{name} in {}: {}",
        device_text(device),
        process_text(device),
        shortened(&arguments.join(" "))
    );
    let peak = format!("at the peak, after {}", duration(device.peak_time));
    let mut lines = table(&peak, device, |row| row.at_peak);
    let end = match device.ending {
        Ending::Running => format!("held now, after {}", duration(device.end)),
        Ending::Teardown => format!("held when teardown began, after {}", duration(device.end)),
        Ending::Killed => "held when the process was killed".into(),
    };
    lines.extend(table(&end, device, |row| row.held));
    if let Some(failure) = device.failure.as_ref().filter(|_| !usage.has_failed()) {
        lines.push(format!(
            "{} found no room; the last was {} by {}, after {}",
            count(failure.count, "request"),
            request_text(failure.bytes),
            holder_text(&failure.asker),
            duration(failure.time)
        ));
    }
    if let Some(reading) = &device.reading {
        lines.push(format!(
            "after {}, the driver had {} of {} in use, and {} was counted here",
            duration(reading.time),
            size(reading.used),
            size(reading.capacity),
            size(reading.counted)
        ));
        if reading.idle != 0 {
            lines.push(format!(
                "  {} more was idle in the driver's stream-ordered pool",
                size(reading.idle)
            ));
        }
        lines.extend(
            match reading.used.checked_sub(reading.counted.saturating_add(reading.idle)) {
                Some(0) => None,
                Some(rest) => Some(format!(
                    "  the other {} is contexts, code, graphs, padding and other processes",
                    size(rest)
                )),
                None => {
                    Some("  managed memory counts here even while it is not on the device".into())
                }
            },
        );
    }
    Section { heading, lines }
}

/// What the report lacks, and how the program ended.
pub fn notes(usage: &Usage) -> Vec<String> {
    let outcome =
        usage.outcome.as_ref().map_or("the program is still running".into(), outcome_text);
    usage.unseen.iter().cloned().chain([outcome]).collect()
}

/// The rows always add up to the title's total. The smallest are folded into one.
fn table(title: &str, device: &Device, amount: fn(&Row) -> Amount) -> Vec<String> {
    let idle = match device.idle(amount) {
        0 => String::new(),
        idle => format!(", and {} idle", size(idle)),
    };
    let mut lines = vec![format!("{title}: {} in use{idle}", size(device.in_use(amount)))];
    let line = |Amount { bytes, blocks }, text: String| {
        let blocks = if blocks == 0 { String::new() } else { count(blocks, "block") };
        format!("{:>11} {blocks:>12}  {text}", size(bytes))
    };
    let (idle, in_use): (Vec<_>, Vec<_>) =
        device.largest(amount).into_iter().partition(|row| row.is_idle());
    // The user's lines do not crowd out the libraries and pools, nor the other way round.
    let mut seen = [0, 0];
    let (mut named, mut folded): (Vec<&Row>, Vec<_>) = in_use.into_iter().partition(|row| {
        let seen = &mut seen[usize::from(matches!(row.holder, Holder::Line(_)))];
        *seen += 1;
        *seen <= MOST_LINES || row.holder == Holder::OtherStacks
    });
    if folded.len() == 1 {
        named.append(&mut folded);
    }
    for row in named {
        let trend = match (&row.growth, row.levelled_off) {
            (Some(_), _) => ", growing".into(),
            (None, Some(time)) => format!(", no higher after {}", duration(time)),
            (None, None) => String::new(),
        };
        lines.push(line(amount(row), holder_with_source(&row.holder, &trend)));
    }
    if !folded.is_empty() {
        lines.push(line(
            folded.iter().copied().map(amount).sum(),
            count(folded.len() as u64, "more line"),
        ));
    }
    lines.extend(idle.into_iter().map(|row| line(amount(row), holder_text(&row.holder))));
    lines
}

pub fn holder_text(holder: &Holder) -> String {
    match holder {
        Holder::Line(line) => short_frame_text(line),
        Holder::Library(name, None) => format!("{name} itself"),
        Holder::Library(name, Some(line)) => {
            format!("{name} itself, for {}", short_frame_text(line))
        }
        Holder::ClosedPool(name) => format!("{name}'s pool, which lastcall cannot see into"),
        Holder::Idle(name) => format!("idle in {name}'s pool"),
        Holder::BackwardPass => "PyTorch's backward pass".into(),
        Holder::Unowned(library) => format!("{library}, with no line of yours on the stack"),
        Holder::OtherStacks => format!("the stacks beyond the limit of {MOST_STACKS}"),
    }
}

fn holder_with_source(holder: &Holder, remark: &str) -> String {
    let line = holder.line().filter(|_| matches!(holder, Holder::Line(_)));
    let source = line.and_then(source_line).map(|source| format!(": {}", shortened(source.trim())));
    format!("{}{remark}{}", holder_text(holder), source.unwrap_or_default())
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_SOURCE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

fn device_text(device: &Device) -> String {
    match device.number {
        Some(number) => format!("{} device {number}", device.api),
        None => format!("{}'s pinned host memory", device.api),
    }
}

fn process_text(device: &Device) -> String {
    let rank = device.process.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    format!("process {}{rank}", device.process.id)
}

/// The device, and its process if there are several.
fn place_text(usage: &Usage, device: &Device) -> String {
    match usage.devices.iter().all(|other| other.process == device.process) {
        true => device_text(device),
        false => format!("{} in {}", device_text(device), process_text(device)),
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn rate(bytes_per_second: f64) -> String {
    match bytes_per_second {
        ..1024.0 => format!("{} an hour", size((bytes_per_second * 3600.0) as u64)),
        _ => format!("{} a second", size(bytes_per_second as u64)),
    }
}
