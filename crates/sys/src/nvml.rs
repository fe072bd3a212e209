//! Device figures from NVIDIA's management library, where the driver has installed it.

use std::ffi::{CStr, c_void};

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: String,
    pub busy_percent: Option<u32>,
    /// Total, free and used bytes.
    pub memory: Option<[u64; 3]>,
    pub temperature_c: Option<u32>,
    pub power_mw: Option<u32>,
}

struct Library(*mut c_void);

impl Library {
    /// # Safety
    /// The function takes these integers and pointers, or fewer.
    unsafe fn call(&self, name: &CStr, [a, b, c]: [usize; 3]) -> Option<()> {
        // SAFETY: a handle from dlopen, and the caller's promise.
        unsafe {
            let function = libc::dlsym(self.0, name.as_ptr());
            let function: Option<extern "C" fn(usize, usize, usize) -> i32> = std::mem::transmute(function);
            (function?(a, b, c) == 0).then_some(())
        }
    }

    /// # Safety
    /// The function takes the leading arguments, then a pointer to a `T`.
    unsafe fn get<T: Default>(&self, name: &CStr, leading: &[usize]) -> Option<T> {
        let (mut value, mut arguments) = (T::default(), [0; 3]);
        arguments[..leading.len()].copy_from_slice(leading);
        arguments[leading.len()] = &raw mut value as usize;
        // SAFETY: the caller's promise.
        unsafe { self.call(name, arguments) }.map(|()| value)
    }
}

/// Empty without the library. It can hang with the device, so call it on a thread that can be left behind.
pub fn devices() -> Vec<Device> {
    const MOST_DEVICES: u32 = 64;
    // SAFETY: the declarations are those of nvml.h.
    unsafe {
        let library = Library(libc::dlopen(c"libnvidia-ml.so.1".as_ptr(), libc::RTLD_LAZY));
        if library.0.is_null() || library.call(c"nvmlInit_v2", [0; 3]).is_none() {
            return Vec::new();
        }
        let describe = |index: u32| {
            let Some(device) = library.get::<usize>(c"nvmlDeviceGetHandleByIndex_v2", &[index as usize]) else {
                return Device { name: "does not answer".into(), ..Device::default() };
            };
            let mut name = [0u8; 97];
            library.call(c"nvmlDeviceGetName", [device, name.as_mut_ptr() as usize, name.len() - 1]);
            Device {
                name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
                busy_percent: library
                    .get::<[u32; 2]>(c"nvmlDeviceGetUtilizationRates", &[device])
                    .map(|rates| rates[0]),
                memory: library.get(c"nvmlDeviceGetMemoryInfo", &[device]),
                temperature_c: library.get(c"nvmlDeviceGetTemperature", &[device, 0]),
                power_mw: library.get(c"nvmlDeviceGetPowerUsage", &[device]),
            }
        };
        let count = library.get::<u32>(c"nvmlDeviceGetCount_v2", &[]).unwrap_or(0);
        let devices = (0..count.min(MOST_DEVICES)).map(describe).collect();
        library.call(c"nvmlShutdown", [0; 3]);
        devices
    }
}
