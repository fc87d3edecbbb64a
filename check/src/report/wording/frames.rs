//! Shows a stack in few lines, of which the user's frames are never crowded out.

use super::plain::count;
use crate::findings::names::{file_name, short_name};
use crate::findings::{Location, Owner, Stack};

/// A function or variable with its line, or else with its place in its file.
pub fn frame_text(frame: &Location) -> String {
    let place = match (&frame.file, frame.line, &frame.library) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (_, _, Some(library)) => format!("{}+{:#x}", file_name(library), frame.offset),
        _ => format!("{:#x}", frame.offset),
    };
    match &frame.function {
        // Python's names, such as `<module>`, have nothing to shorten.
        Some(name) if frame.library.is_none() => format!("{name} ({place})"),
        Some(name) => format!("{} ({place})", short_name(name)),
        None => place,
    }
}

/// The same, without the file's folder.
pub fn short_frame_text(frame: &Location) -> String {
    let file = frame.file.as_deref().map(|path| file_name(path).into());
    frame_text(&Location { file, ..frame.clone() })
}

/// About `depth` lines for the native frames and then Python's. Zero gives every frame, folding none.
pub fn frame_lines(stack: &Stack, depth: usize) -> Vec<String> {
    let at = |frame: &Location| format!("at {}", frame_text(frame));
    if depth == 0 {
        return stack.frames.iter().chain(&stack.python).map(at).collect();
    }
    let frames = worth_showing(stack);
    let is_folded_with = |a: &&Location, b: &&Location| {
        let is_unnamed = |frame: &Location| frame.function.is_none();
        [a, b].iter().all(|frame| frame.owner == Owner::TestRunner)
            || is_unnamed(a) && is_unnamed(b) && a.library == b.library
    };
    let mut runs: Vec<_> = frames.chunk_by(is_folded_with).collect();
    let frames_in = |runs: &[&[&Location]]| runs.iter().map(|run| run.len() as u64).sum();
    let line = |run: &[&Location]| match run {
        [frame] => at(frame),
        [first, ..] if first.owner != Owner::TestRunner => {
            let library = first.library.as_deref().map_or("generated code", file_name);
            format!("through {} with no names in {library}", count(run.len() as u64, "frame"))
        }
        _ => format!("through {} of pytest", count(run.len() as u64, "frame")),
    };

    let mut lines = Vec::new();
    let own = stack.user_frame();
    let first_own = runs.iter().position(|run| Some(run[0]) == own).unwrap_or(0);
    let named = runs.iter().take(depth / 3).take_while(|run| run[0].function.is_some());
    let crowding = named.count()..first_own;
    if runs.len() > depth && crowding.len() > 1 {
        let crowd = count(frames_in(&runs[crowding.clone()]), "frame");
        lines.extend(runs.drain(..first_own).take(crowding.start).map(line));
        lines.push(format!("through {crowd} of libraries"));
    }
    let rest = runs.split_off(runs.len().min(depth.saturating_sub(lines.len()).max(1)));
    lines.extend(runs.into_iter().map(line));
    match rest[..] {
        [] => {}
        [run] => lines.push(line(run)),
        _ => lines.push(format!("and {}", count(frames_in(&rest), "more frame"))),
    }
    lines
}

/// Leaves out the frames of runtimes, unless there are no others.
fn worth_showing(stack: &Stack) -> Vec<&Location> {
    let native = stack.outer_frames();
    let first_shown = native.iter().position(|frame| frame.owner != Owner::Runtime);
    // A thread that is in no driver call is in this one, such as `abort` or `std::thread::join`.
    let entered = first_shown.filter(|_| stack.written_call().is_none()).and_then(|first| {
        native[..first]
            .iter()
            .rfind(|frame| frame.function.is_some())
            .filter(|_| stack.python.is_empty())
    });
    let shown = native.iter().filter(|frame| frame.owner != Owner::Runtime).chain(&stack.python);
    let shown: Vec<_> = entered.into_iter().chain(shown).collect();
    if shown.is_empty() { native.iter().collect() } else { shown }
}
