# Defines the target hr_onednn.
find_path(HR_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h HINTS ENV HR_ONEDNN_ROOT PATH_SUFFIXES include REQUIRED)
find_library(HR_ONEDNN_LIBRARY dnnl HINTS ENV HR_ONEDNN_ROOT PATH_SUFFIXES lib REQUIRED)
add_library(hr_onednn INTERFACE)
target_include_directories(hr_onednn SYSTEM INTERFACE ${HR_ONEDNN_INCLUDE_DIR})
target_link_libraries(hr_onednn INTERFACE ${HR_ONEDNN_LIBRARY})
