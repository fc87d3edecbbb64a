//! Finding devices.

use std::sync::atomic::{AtomicU64, Ordering};

use lastcall_shutdown::fork_generation;

use crate::backend::{self, Backend, DeviceKind, Discovery};
use crate::{Device, Error, Result, Runtime};

const BACKENDS: [Backend; 2] = [Backend::Cuda, Backend::OpenCl];

impl Runtime {
    /// Every device that works, CUDA's first. The first call in a process loads the drivers.
    ///
    /// # Errors
    ///
    /// [`Error::NoDevice`] if there is none. It says what was tried, and what to install.
    pub fn devices(&self) -> Result<Vec<Device>> {
        let mut devices = Vec::new();
        for backend in BACKENDS {
            devices.extend(self.devices_of(backend)?);
        }
        if devices.is_empty() {
            return Err(self.no_device("no CUDA or OpenCL device was found".into()));
        }
        Ok(devices)
    }

    /// The device that `LASTCALL_DEVICE` names. Without that, the first CUDA device, or else the
    /// first OpenCL GPU, or else the first OpenCL device.
    ///
    /// # Errors
    ///
    /// [`Error::NoDevice`], or [`Error::InvalidSetting`] if the variable is no device id.
    pub fn default_device(&self) -> Result<Device> {
        let setting = std::env::var_os("LASTCALL_DEVICE").unwrap_or_default();
        let setting = setting.to_string_lossy();
        if !setting.trim().is_empty() {
            return self.device(&setting).map_err(|error| match error {
                Error::InvalidArgument { reason, .. } => {
                    Error::InvalidSetting { reason: format!("LASTCALL_DEVICE: {reason}") }
                }
                Error::NoDevice { reason, problems } => {
                    Error::NoDevice { reason: format!("LASTCALL_DEVICE: {reason}"), problems }
                }
                error => error,
            });
        }
        for backend in BACKENDS {
            let best = self
                .devices_of(backend)?
                .into_iter()
                .min_by_key(|device| device.kind() != DeviceKind::Gpu);
            if let Some(device) = best {
                return Ok(device);
            }
        }
        Err(self.no_device("no CUDA or OpenCL device was found".into()))
    }

    /// The device with an id such as `cuda:0` or `opencl:1`. A backend's name alone means its
    /// first device. Letter case and spaces do not matter.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it is no id, and [`Error::NoDevice`] if no device has it.
    pub fn device(&self, id: &str) -> Result<Device> {
        let (name, index) = id.split_once(':').unwrap_or((id, "0"));
        let backend = BACKENDS
            .into_iter()
            .find(|backend| backend.to_string().eq_ignore_ascii_case(name.trim()));
        let Some((backend, index)) = backend.zip(index.trim().parse::<usize>().ok()) else {
            let reason = format!("{id:?} is not a device id, such as `cuda:0` or `opencl:1`");
            return Err(Error::invalid("find a device", reason));
        };
        let found =
            self.devices_of(backend)?.into_iter().find(|device| device.info().index == index);
        found.ok_or_else(|| {
            let others: Vec<_> = self.devices().iter().flatten().map(Device::to_string).collect();
            let others = if others.is_empty() { "none".into() } else { others.join(", ") };
            self.no_device(format!(
                "there is no device {backend}:{index}; the devices are: {others}"
            ))
        })
    }

    /// One sentence for each driver, platform or device that was tried and does not work.
    pub fn driver_problems(&self) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for backend in BACKENDS {
            let found = &self.discover(backend)?.problems;
            problems.extend(found.iter().map(|problem| format!("{backend}: {problem}")));
        }
        Ok(problems)
    }

    fn no_device(&self, reason: String) -> Error {
        self.driver_problems()
            .map_or_else(|error| error, |problems| Error::NoDevice { reason, problems })
    }

    pub(crate) fn devices_of(&self, backend: Backend) -> Result<Vec<Device>> {
        let adapters = self.discover(backend)?.devices.iter().map(Box::as_ref);
        Ok(adapters.map(|adapter| Device { graph: self.graph().clone(), adapter }).collect())
    }

    fn discover(&self, backend: Backend) -> Result<&'static Discovery> {
        const NEVER: u64 = u64::MAX;
        /// The fork generation in which a driver was first started.
        static STARTED: AtomicU64 = AtomicU64::new(NEVER);

        self.check_settings()?;
        let _pass =
            self.graph().enter().map_err(|refusal| Error::refused("list devices", refusal))?;
        let now = fork_generation().into();
        match STARTED.compare_exchange(NEVER, now, Ordering::SeqCst, Ordering::SeqCst) {
            Err(then) if then != now => Err(Error::Forked),
            _ => Ok(backend::discover(backend)),
        }
    }
}
