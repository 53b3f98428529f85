# Warnings and hardening, for every program.
include(CheckCCompilerFlag)
include(CheckPIESupported)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wno-unused-parameter)

check_pie_supported()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fstack-protector-strong -fstack-clash-protection)
add_compile_options(-fno-plt) # Every symbol is bound at the start, so a call needs no stub.
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack,--as-needed,-O1)

# Each processor has its own guard against forged branches.
check_c_compiler_flag(-fcf-protection HAVE_CF_PROTECTION)
if(HAVE_CF_PROTECTION)
  add_compile_options(-fcf-protection)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  add_compile_options(-mbranch-protection=standard)
endif()

# Fortified calls need the optimiser and hide faults from ASan. A packager's own level stands.
if(NOT MOONPOOL_SANITIZE AND NOT CMAKE_C_FLAGS MATCHES "_FORTIFY_SOURCE")
  set(level 2)
  if(CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
    set(level 3)
  endif()
  add_compile_options("$<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=${level}>")
endif()
