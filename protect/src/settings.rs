//! What the environment asks for. It is read once, when protection is installed.

use std::env;
use std::ffi::CString;
use std::sync::LazyLock;

pub(crate) static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::read);

pub(crate) struct Settings {
    /// The patterns of `LASTCALL_KEEP`.
    pub keep: Vec<Pattern>,
    pub traces: bool,
    /// The measures that a test has turned off, to see that each is needed.
    without: String,
}

impl Settings {
    fn read() -> Self {
        let text = |name| env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        Self {
            keep: text("LASTCALL_KEEP").split([',', ':']).filter_map(Pattern::new).collect(),
            traces: !matches!(text("LASTCALL_TRACE").trim(), "" | "0"),
            without: if cfg!(debug_assertions) { text("LASTCALL_TEST_WITHOUT") } else { "".into() },
        }
    }

    pub fn uses(&self, measure: &str) -> bool {
        !self.without.split(',').any(|name| name == measure)
    }
}

/// A part of a library's file name, with a shell's wildcards. With a slash, it is a part of its path.
pub(crate) struct Pattern {
    pub text: String,
    glob: CString,
}

impl Pattern {
    fn new(text: &str) -> Option<Self> {
        let text = text.trim();
        let glob = CString::new(format!("*{text}*")).ok()?;
        (!text.is_empty()).then(|| Self { text: text.into(), glob })
    }

    pub fn matches(&self, path: &std::ffi::CStr) -> bool {
        let last_slash = path.to_bytes().iter().rposition(|&byte| byte == b'/');
        let name = &path[last_slash.map_or(0, |index| index + 1)..];
        let subject = if self.text.contains('/') { path } else { name };
        // SAFETY: both are C strings.
        unsafe { libc::fnmatch(self.glob.as_ptr(), subject.as_ptr(), 0) == 0 }
    }
}

/// Says on standard error what protection does, if `LASTCALL_TRACE` asks for that.
macro_rules! trace {
    ($($message:tt)*) => {
        if $crate::settings::SETTINGS.traces {
            $crate::inject::warn(format_args!($($message)*));
        }
    };
}
pub(crate) use trace;

#[test]
fn pattern_matches_the_file_name_unless_it_has_a_slash() {
    let matches = |text| Pattern::new(text).unwrap().matches(c"/opt/rocm/lib/libamdhip64.so.6");
    for text in ["amdhip", " libamdhip64.so ", "lib*hip*.so", "/opt/rocm/", "rocm/*/libamd"] {
        assert!(matches(text), "{text}");
    }
    assert!(!matches("rocm") && !matches("libhsa*") && Pattern::new(" ").is_none());
}
