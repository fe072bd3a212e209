//! Our declarations against NVIDIA's and Khronos's headers.

use std::fmt::Write;

use probe::inside::cuda::driver::{Driver, GreenContexts, GreenStreams, NameGetters};
use probe::inside::opencl::loader::Loader;
use probe::shared::calls::{CHECKED_CUDA_VERSION, ENTRIES, EXTENT_2D, EXTENT_3D, Entry, On, OpenCl, Role, Size};
use probe::shared::errors::STICKY;

use crate::common::*;
use crate::job::*;

const PRELUDE: &str = r#"
#define __CUDA_API_VERSION_INTERNAL
#define CL_TARGET_OPENCL_VERSION 300
#include <cuda.h>
#include <cudaTypedefs.h>
#include <CL/cl.h>
#include <cstddef>
#include <tuple>
template <class> struct Of;
template <class R, class... A> struct Of<R (*)(A...)> {
  static constexpr size_t arity = sizeof...(A);
  static constexpr bool in_words = ((sizeof(A) <= 8 && !std::is_floating_point_v<A>) && ...);
  static constexpr int streams = (0 + ... + std::is_same_v<A, CUstream>);
  template <size_t N> using At = std::tuple_element_t<N, std::tuple<A...>>;
};
#define OF(f) Of<decltype(&f)>
#define IS(f, n, T) static_assert(std::is_same_v<OF(f)::At<n>, T>);
static_assert(sizeof(CUlaunchConfig) == 56 && offsetof(CUlaunchConfig, hStream) == 32);
static_assert(offsetof(CUlaunchConfig, attrs) == 40 && offsetof(CUlaunchConfig, numAttrs) == 48);
static_assert(sizeof(CUlaunchAttribute) == 72 && offsetof(CUlaunchAttribute, value) == 8);
static_assert(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION == 6);
static_assert(offsetof(CUmemAllocationProp, location) == 8 && CU_MEM_LOCATION_TYPE_DEVICE == 1);
"#;

fn is_cuda(entry: &&Entry) -> bool {
    entry.since != 0
}

/// The versions at which the header gives this name a signature, for the legacy default stream.
fn versions(typedefs: &str, name: &str) -> Vec<u32> {
    let start = format!("*PFN_{name}_v");
    typedefs.split(&start).skip(1).filter_map(|rest| rest.split(')').next()?.parse().ok()).collect()
}

#[test]
fn every_declaration_matches_its_header() {
    if lacks_tools() {
        return;
    }
    let typedefs = std::fs::read_to_string(package("gpu", "nvidia/cu13/include/cudaTypedefs.h")).unwrap();
    let mut source = format!("{PRELUDE}static_assert(CUDA_VERSION == {CHECKED_CUDA_VERSION});\n");
    let mut add = |line: String| writeln!(source, "{line}").unwrap();
    for entry in ENTRIES.iter().filter(|entry| is_cuda(entry) || entry.is_opencl()) {
        let (symbol, arity) = (entry.symbol(), entry.arity);
        add(format!("static_assert(OF({symbol})::arity == {arity} && OF({symbol})::in_words, \"{symbol}\");"));
        match entry.on {
            On::Argument(index) => add(format!(
                "IS({symbol}, {index}, {})",
                if entry.is_opencl() { "cl_command_queue" } else { "CUstream" }
            )),
            On::Default => add(format!("static_assert(OF({symbol})::streams == 0);")),
            On::Config | On::Nothing => {}
        }
        let size = match entry.role {
            Role::OpenCl(OpenCl::Enqueue(_, size)) => (add(format!("IS({symbol}, {}, cl_event *)", arity - 1)), size).1,
            Role::OpenCl(OpenCl::Map(size)) => (add(format!("IS({symbol}, {}, cl_event *)", arity - 2)), size).1,
            Role::OpenCl(OpenCl::CreateBuffer(index)) => Size::Count(index, 1),
            Role::Cuda(probe::shared::calls::Cuda::Queue(_, size)) => size,
            _ => Size::None,
        };
        if let Size::Count(index, _) | Size::Area(index, _) = size {
            add(format!("IS({symbol}, {index}, size_t)"));
        }
        if is_cuda(&entry) {
            add(format!("static_assert(Of<PFN_{}_v{}>::arity == {arity}, \"{symbol}\");", entry.name(), entry.since));
            let ours: Vec<_> =
                ENTRIES.iter().filter(|other| other.name() == entry.name()).map(|other| other.since).collect();
            let newer = versions(&typedefs, entry.name()).into_iter().filter(|version| *version > entry.since);
            assert!(
                newer.clone().all(|version| ours.contains(&version)),
                "{symbol} has {:?}",
                newer.collect::<Vec<_>>()
            );
        }
    }
    for (symbol, sizes) in
        [Driver::DECLARED, NameGetters::DECLARED, GreenContexts::DECLARED, GreenStreams::DECLARED, Loader::DECLARED]
            .concat()
    {
        let symbol = symbol.to_str().unwrap();
        add(format!("static_assert(OF({symbol})::arity == {});", sizes.len()));
        sizes
            .iter()
            .enumerate()
            .for_each(|(index, size)| add(format!("static_assert(sizeof(OF({symbol})::At<{index}>) == {size});")));
    }
    for (name, size) in [("CUDA_MEMCPY2D", EXTENT_2D), ("CUDA_MEMCPY3D", EXTENT_3D), ("CUDA_MEMCPY3D_PEER", EXTENT_3D)]
    {
        let Size::Extent { offset, words, .. } = size else { unreachable!() };
        add(format!(
            "static_assert(offsetof({name}, WidthInBytes) == 8 * {offset} && sizeof({name}) == 8 * ({offset} + {words}));"
        ));
    }
    STICKY.iter().for_each(|(error, name)| add(format!("static_assert({name} == {error});")));
    let scratch = Scratch::new();
    std::fs::write(scratch.path("check.cpp"), source).unwrap();
    build(&scratch.path(""), "g++ -std=c++20 -w -fsyntax-only $CUDA check.cpp");
}
