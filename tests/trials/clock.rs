//! Moves the wall clock of a process that preloads it, so that a deployed binary needs no switch
//! for tests. The clock is ahead by as many seconds as the file in `CLOCK_FILE` says, and by
//! those in `CLOCK_SKEW`.

#![cfg(target_os = "linux")]

use std::ffi::{c_char, c_int, c_long, c_void};

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;

type GetTime = unsafe extern "C" fn(c_int, *mut [c_long; 2]) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> Option<GetTime>;
}

/// # Safety
///
/// As for the C library's function: `time` points to a `timespec`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, time: *mut [c_long; 2]) -> c_int {
    static REAL: std::sync::OnceLock<GetTime> = std::sync::OnceLock::new();
    let real = REAL.get_or_init(|| unsafe { dlsym(RTLD_NEXT, c"clock_gettime".as_ptr()) }.unwrap());
    let result = unsafe { real(clock, time) };
    if result == 0 && clock == CLOCK_REALTIME {
        let ahead = std::fs::read_to_string(std::env::var("CLOCK_FILE").unwrap()).unwrap();
        let skew = std::env::var("CLOCK_SKEW").map_or(0, |skew| skew.parse::<c_long>().unwrap());
        unsafe { (*time)[0] += ahead.parse::<c_long>().unwrap() + skew };
    }
    result
}
