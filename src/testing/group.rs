//! A child process with its descendants. They end when the [`Group`] is dropped, and also when the
//! test's own process is killed, where no destructor would run.

pub(super) use self::system::Group;

#[cfg(unix)]
mod system {
    use std::io::{self, Read};
    use std::os::unix::process::CommandExt;
    use std::process::{Child, Command, Stdio};

    /// A process group, led by a shell that kills all of it when its input closes.
    pub(in crate::testing) struct Group(Child);

    impl Group {
        pub(in crate::testing) fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
            let leader = Command::new("/bin/sh")
                .args(["-c", "echo; read -r _; kill -s KILL 0"])
                .env_clear()
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            let mut group = Self(leader);
            // Where `vfork` is a plain `fork`, as under qemu, the group may not exist until then.
            if let Some(mut greeting) = group.0.stdout.take() {
                greeting.read_exact(&mut [0])?;
            }
            let child = command.process_group(group.0.id().cast_signed()).spawn()?;
            Ok((group, child))
        }
    }

    impl Drop for Group {
        fn drop(&mut self) {
            // `wait` closes the shell's input first.
            let _ = self.0.wait();
        }
    }
}

#[cfg(windows)]
mod system {
    use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle, RawHandle};
    use std::os::windows::process::CommandExt;
    use std::process::{Child, Command};
    use std::{io, ptr};

    use windows_sys::Win32::System::JobObjects::{
        AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
        JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
        SetInformationJobObject,
    };
    use windows_sys::Win32::System::Threading::CREATE_SUSPENDED;

    // `std` keeps the first thread's handle to itself, which `ResumeThread` would need.
    #[link(name = "ntdll")]
    unsafe extern "system" {
        fn NtResumeProcess(process: RawHandle) -> i32;
    }

    /// A job, whose processes the system ends when its last handle is closed.
    pub(in crate::testing) struct Group(OwnedHandle);

    impl Group {
        pub(in crate::testing) fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
            let group = Self::new()?;
            // It starts suspended, so that it is in the job before it can start anything.
            let mut child = command.creation_flags(CREATE_SUSPENDED).spawn()?;
            let (job, process) = (group.0.as_raw_handle(), child.as_raw_handle());
            // SAFETY: both handles are open.
            if unsafe {
                AssignProcessToJobObject(job, process) == 0 || NtResumeProcess(process) < 0
            } {
                let error = io::Error::last_os_error();
                let _ = child.kill();
                return Err(error);
            }
            Ok((group, child))
        }

        fn new() -> io::Result<Self> {
            // SAFETY: both arguments are optional, and the result is null or a handle of our own.
            let job = unsafe {
                HandleOrNull::from_raw_handle(CreateJobObjectW(ptr::null(), ptr::null()))
            };
            let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
            let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
            limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
            let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
            // SAFETY: the handle is open, and the structure is of that class and size.
            match unsafe {
                SetInformationJobObject(
                    job.as_raw_handle(),
                    class,
                    (&raw const limits).cast(),
                    size,
                )
            } {
                0 => Err(io::Error::last_os_error()),
                _ => Ok(Self(job)),
            }
        }
    }
}
