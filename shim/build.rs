fn main() {
    // Exit handlers, thread destructors and handed-out hooks all point into the library, so
    // `dlclose` must never unmap it.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
