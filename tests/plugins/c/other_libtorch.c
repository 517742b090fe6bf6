/* Claims to be libtorch 1.13.1. */
unsigned long long aoti_torch_abi_version(void) { return 0x010d01ULL << 40; }
