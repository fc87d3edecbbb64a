//! The drivers that tests run on: whether each is here, and the environment that selects it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::fixtures::{PREBUILT, own_cache};
use crate::{DRIVER, Failed, Trial, fixtures, icd_folder};

const SELECT: &str = "LASTCALL_TEST_DRIVERS";
const REQUIRE: &str = "LASTCALL_TEST_REQUIRE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Cuda,
    OpenCl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    StandIn,
    RealCuda,
    /// An ICD among the system's libraries, and the Debian package that has it.
    SystemIcd(&'static str, &'static str),
    NvidiaIcd,
    /// An ICD under its own prefix, installed by `scripts/test install`.
    OptionalIcd(&'static str),
    /// The one ICD in Windows's registry, which `scripts/systems windows` puts there.
    WindowsIcd,
    /// CUDA and all of the system's ICDs in one process. The optional ICDs stay out:
    /// they are other releases of the same libraries, under the same names.
    Everything,
    BrokenCuda,
    /// Broken ICDs, alone or beside PoCL.
    BrokenIcds(&'static [&'static str], bool),
    Nothing,
}

const POCL: Driver = Driver::new("pocl", Kind::SystemIcd("libpocl.so.2", "pocl-opencl-icd"));

const DRIVERS: &[Driver] = &[
    Driver::new("standin", Kind::StandIn),
    POCL,
    Driver::new("oclgrind", Kind::SystemIcd("oclgrind/liboclgrind-rt-icd.so", "oclgrind")),
    Driver::new("rusticl", Kind::SystemIcd("libRusticlOpenCL.so.1", "mesa-opencl-icd")),
    Driver::new("cuda", Kind::RealCuda),
    Driver::new("nvidia-opencl", Kind::NvidiaIcd),
    Driver::new("pocl7", Kind::OptionalIcd("lib/libpocl.so.2")),
    Driver::new("intel2026", Kind::OptionalIcd("lib/intel-ocl-cpu/libintelocl.so")),
    Driver::new("intel2023", Kind::OptionalIcd("lib/libintelocl.so")),
    Driver::new("intel2021", Kind::OptionalIcd("lib/libintelocl.so")),
    Driver::new("intel-windows", Kind::WindowsIcd),
    Driver::new("everything", Kind::Everything),
    Driver::new("no-driver", Kind::Nothing),
    Driver::new("cuda-stub", Kind::BrokenCuda),
    Driver::new("cuda-old", Kind::BrokenCuda),
    Driver::new("cuda-missing-symbol", Kind::BrokenCuda),
    Driver::new("cuda-no-device", Kind::BrokenCuda),
    Driver::new("opencl-no-device", Kind::BrokenIcds(&["no-device"], false)),
    Driver::new("opencl-failing", Kind::BrokenIcds(&["failing"], false)),
    Driver::new("pocl-among-broken", Kind::BrokenIcds(&["failing", "no-device"], true)),
];

/// A driver, or a set of them, that a child process can be confined to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Driver {
    name: &'static str,
    kind: Kind,
}

impl Driver {
    const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind }
    }

    /// Panics on an unknown name, so that a misspelling cannot skip tests.
    pub fn named(name: &str) -> Self {
        let found = DRIVERS.iter().find(|driver| driver.name.eq_ignore_ascii_case(name.trim()));
        *found.unwrap_or_else(|| {
            let names: Vec<_> = DRIVERS.iter().map(Self::name).collect();
            panic!("no test driver is named {name:?}; there are {}", names.join(", "))
        })
    }

    /// The single working drivers that this run uses, missing ones among them.
    pub fn selected() -> Vec<Self> {
        let chosen = listed(SELECT).is_some();
        let wanted = |driver: &Self| {
            let expected = matches!(driver.kind, Kind::StandIn | Kind::SystemIcd(..));
            let present =
                expected || chosen || driver.is_required() || driver.availability().is_ok();
            driver.backend().is_some() && driver.is_selected() && present
        };
        DRIVERS.iter().copied().filter(wanted).collect()
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// `None` for `everything` and the broken drivers.
    pub fn backend(&self) -> Option<Backend> {
        match self.kind {
            Kind::StandIn | Kind::RealCuda => Some(Backend::Cuda),
            Kind::SystemIcd(..) | Kind::NvidiaIcd | Kind::OptionalIcd(_) => Some(Backend::OpenCl),
            Kind::WindowsIcd => Some(Backend::OpenCl),
            _ => None,
        }
    }

    pub fn is_cuda(&self) -> bool {
        self.backend() == Some(Backend::Cuda)
    }

    pub fn is_opencl(&self) -> bool {
        self.backend() == Some(Backend::OpenCl)
    }

    /// Whether `LASTCALL_TEST_DRIVERS` is unset or names this driver.
    pub fn is_selected(&self) -> bool {
        listed(SELECT).is_none_or(|drivers| drivers.contains(self))
    }

    fn is_required(&self) -> bool {
        listed(REQUIRE).is_some_and(|drivers| drivers.contains(self))
    }

    /// Why the driver cannot be used here, if it cannot.
    pub fn availability(&self) -> Result<(), String> {
        match self.kind {
            Kind::WindowsIcd if cfg!(windows) => Ok(()),
            Kind::WindowsIcd => Err("run scripts/systems windows".into()),
            _ if cfg!(windows) => Err("it is Linux's".into()),
            Kind::RealCuda | Kind::NvidiaIcd if !has_gpu() => Err("no NVIDIA GPU".into()),
            Kind::Everything | Kind::BrokenIcds(_, true) => POCL.availability(),
            _ if self.is_opencl() => self.icd().map(drop),
            _ => Ok(()),
        }
    }

    /// A trial named `driver::name`. It is ignored if the driver is missing, or fails if
    /// `LASTCALL_TEST_REQUIRE` names that driver.
    pub fn trial(
        &self,
        name: &str,
        test: impl FnOnce(&Self) -> Result<(), Failed> + Send + 'static,
    ) -> Trial {
        let driver = *self;
        let available = self.availability();
        let ignored = available.is_err() && !self.is_required();
        let run = move || {
            available.map_err(|why| format!("the driver {} is missing: {why}", driver.name))?;
            test(&driver)
        };
        Trial::test(format!("{}::{name}", self.name), run).with_ignored_flag(ignored)
    }

    /// The variables that confine a process to this driver, behind the door. Add `DOOR_LOG` for a log.
    pub fn env(&self) -> Vec<(&'static str, OsString)> {
        self.environment(true)
    }

    /// As [`Driver::env`], with nothing between the process and a real driver.
    pub fn env_without_door(&self) -> Vec<(&'static str, OsString)> {
        self.environment(false)
    }

    /// The variables that move the driver's kernel cache to `empty_folder`.
    pub fn cold_cache_env(&self, empty_folder: &Path) -> Vec<(&'static str, OsString)> {
        ["POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "CUDA_CACHE_PATH", "STANDIN_CACHE_DIR"]
            .map(|name| (name, empty_folder.into()))
            .into()
    }

    /// The library that an `.icd` file names for this driver.
    pub fn icd(&self) -> Result<PathBuf, String> {
        match self.kind {
            Kind::SystemIcd(file, package) => {
                system_library(file).ok_or_else(|| format!("no {file}; install {package}"))
            }
            Kind::NvidiaIcd => system_library("libnvidia-opencl.so.1")
                .ok_or_else(|| "no libnvidia-opencl.so.1".into()),
            Kind::OptionalIcd(file) => Some(self.prefix().join(file))
                .filter(|path| path.exists())
                .ok_or_else(|| format!("run scripts/test install {}", self.name)),
            _ => Err(format!("{} is not one OpenCL driver", self.name)),
        }
    }

    /// A part of the name of its platform, if it is one OpenCL driver.
    fn platform(&self) -> Option<&'static str> {
        match self.name {
            "pocl" | "pocl7" => Some("Portable Computing Language"),
            "oclgrind" => Some("Oclgrind"),
            "rusticl" => Some("rusticl"),
            "nvidia-opencl" => Some("NVIDIA"),
            name => name.starts_with("intel").then_some("Intel"),
        }
    }

    fn prefix(&self) -> PathBuf {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let cache =
            set("XDG_CACHE_HOME").unwrap_or_else(|| set("HOME").unwrap_or_default().join(".cache"));
        set("LASTCALL_DRIVERS_DIR")
            .unwrap_or_else(|| cache.join("lastcall/drivers"))
            .join(self.name)
    }

    fn icds(&self) -> Vec<PathBuf> {
        match self.kind {
            Kind::Everything => DRIVERS
                .iter()
                .filter(|driver| matches!(driver.kind, Kind::SystemIcd(..) | Kind::NvidiaIcd))
                .filter(|driver| driver.availability().is_ok())
                .flat_map(Self::icd)
                .collect(),
            Kind::BrokenIcds(names, with_pocl) => names
                .iter()
                .map(|name| fixtures().join(format!("broken/libicd-{name}.so")))
                .chain(POCL.icd().ok().filter(|_| with_pocl))
                .collect(),
            _ => self.icd().into_iter().collect(),
        }
    }

    fn library_path(&self, door: bool) -> OsString {
        let real_cuda = self.kind == Kind::RealCuda || (self.kind == Kind::Everything && has_gpu());
        let mut folders = match self.kind {
            _ if real_cuda => door.then(|| fixtures().join("forward")).into_iter().collect(),
            Kind::StandIn | Kind::Everything => vec![fixtures().join("standin")],
            Kind::BrokenCuda => vec![fixtures().join("broken").join(self.name)],
            _ => Vec::new(),
        };
        folders.extend(inherited_library_path());
        // The older Intel runtimes find their own libraries only on the path. Their folder
        // also has an OpenCL loader without layers, so the system's folders come first.
        if matches!(self.name, "intel2023" | "intel2021") {
            folders.extend(system_folders());
            folders.push(self.prefix().join("lib"));
        }
        env::join_paths(folders).expect("library folders without a colon")
    }

    fn environment(&self, door: bool) -> Vec<(&'static str, OsString)> {
        let mut env = vec![(DRIVER, self.name.into()), (PREBUILT, fixtures().into())];
        if cfg!(unix) {
            env.extend([
                ("LD_LIBRARY_PATH", self.library_path(door)),
                ("OCL_ICD_VENDORS", icd_folder(&self.icds()).into()),
                ("POCL_CACHE_DIR", own_cache().into()),
                ("RUSTICL_ENABLE", "llvmpipe".into()),
            ]);
        }
        match self.backend() {
            Some(Backend::Cuda) => env.push(("LASTCALL_DEVICE", "cuda:0".into())),
            Some(Backend::OpenCl) => env.push(("LASTCALL_DEVICE", "opencl:0".into())),
            // Hide a real card from the drivers that stand for a machine without one.
            None if self.kind != Kind::Everything => {
                env.push(("CUDA_VISIBLE_DEVICES", "-1".into()))
            }
            None => {}
        }
        env.extend(self.platform().map(|word| ("DOOR_PLATFORM", word.into())));
        if door && cfg!(windows) {
            env.push(("OPENCL_DYLIB_PATH", fixtures().join("door.dll").into()));
        } else if door && loader_has_layers() {
            env.push(("OPENCL_LAYERS", fixtures().join("opencl/libdoor-layer.so").into()));
        } else if door {
            env.push(("OPENCL_DYLIB_PATH", fixtures().join("opencl/libdoor-opencl.so").into()));
        }
        env
    }
}

fn listed(variable: &str) -> Option<Vec<Driver>> {
    let list = env::var(variable).ok().filter(|list| !list.trim().is_empty())?;
    Some(list.split(',').filter(|name| !name.trim().is_empty()).map(Driver::named).collect())
}

fn has_gpu() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists())
        && system_library("libcuda.so.1").is_some()
}

/// ocl-icd is the loader whose layers see every call to the end. The CUDA toolkit's has
/// none, and Khronos's unloads them early.
fn loader_has_layers() -> bool {
    // Where there is a card, the toolkit's loader may come first in the dynamic linker's cache.
    let loader = system_library("libOpenCL.so.1").filter(|_| !has_gpu());
    let image = loader.and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
    let mentions = |text: &[u8]| image.windows(text.len()).any(|window| window == text);
    mentions(b"OPENCL_LAYERS") && mentions(b"ocl-icd")
}

fn inherited_library_path() -> Vec<PathBuf> {
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&path).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

fn system_folders() -> Vec<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    [
        &multiarch,
        "/usr/lib64",
        "/usr/lib",
        "/usr/local/lib",
        "/usr/local/nvidia/lib64",
        "/usr/lib/wsl/lib",
    ]
    .map(PathBuf::from)
    .into()
}

fn system_library(file: &str) -> Option<PathBuf> {
    let folders = system_folders().into_iter().chain(inherited_library_path());
    folders.map(|folder| folder.join(file)).find(|path| path.exists())
}
