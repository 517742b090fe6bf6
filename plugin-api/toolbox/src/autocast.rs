//! Switching CUDA's autocast off. tch's own switch is deprecated, and libtorch warns at each use.
#![allow(unsafe_code, reason = "the shim would add its C++ to every plugin's first build")]

const CUDA: i8 = 1;

// SAFETY: both take a `c10::DeviceType`, and for CUDA only touch a flag of this thread.
unsafe extern "C" {
    #[link_name = "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE"]
    fn is_enabled(device: i8) -> bool;
    #[link_name = "_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb"]
    fn set_enabled(device: i8, enabled: bool);
}

/// `work` must not panic.
pub(crate) fn without<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: see above.
    unsafe {
        let before = is_enabled(CUDA);
        set_enabled(CUDA, false);
        let result = work();
        set_enabled(CUDA, before);
        result
    }
}
