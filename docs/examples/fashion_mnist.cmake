find_package(ZLIB QUIET)
set(built ${ZLIB_FOUND})
set(libraries ZLIB::ZLIB)
