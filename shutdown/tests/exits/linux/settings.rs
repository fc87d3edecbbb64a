//! A bad variable spoils its own setting, and only if that is used.

use std::mem;
use std::time::Duration;

use lastcall_shutdown::{Graph, Settings};

use super::{Case, case, say};
use crate::common::Log;

pub(super) fn cases() -> Vec<Case> {
    vec![case!(
        bad_variable_leaves_the_others, "LASTCALL_DEADLINE" = "soon", "LASTCALL_EXIT" = " OFF "
        => |child| child.stdout.starts_with("LASTCALL_DEADLINE is \"soon\"") && !child.stdout.contains("released")
    )]
}

fn bad_variable_leaves_the_others() {
    say(&Settings::from_env().unwrap_err().to_string());
    let settings = Settings::read_env();
    assert!(settings.validate().is_err());
    assert!(settings.clone().deadline(Duration::from_secs(1)).validate().is_ok());
    let node = Log::default().probe("node").on_release(|| {
        say("released");
        Ok(())
    });
    mem::forget(node.insert(&Graph::new(settings), &[]));
}
