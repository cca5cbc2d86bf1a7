// Opens groups, and draws the route between two GPUs. Scenes and routes are looked up, never worked out here.
"use strict";

// The steps from `src` to `dst`, each {from, to, hb}; or a sentence that says why there are none.
function stepsOf(fabric, src, dst) {
  const { gpus, hb_size: size, routes, policy } = fabric;
  const domain = (gpu) => Math.floor(gpu / size);
  const none = `No route from GPU ${src} to GPU ${dst} under the ${policy} policy.`;
  const absent = "This report is too small to hold that route: use railnet route --paths.";
  if (![src, dst].every((gpu) => Number.isInteger(gpu) && gpu >= 0 && gpu < gpus)) {
    return `GPUs are numbered from 0 to ${gpus - 1}.`;
  }
  if (src === dst) return "Pick two different GPUs.";
  if (fabric.dead[src] || fabric.dead[dst]) return none;
  if (domain(src) === domain(dst)) return [{ from: src, to: dst, hb: true }];

  if (routes.back_step) {
    if (src >= routes.senders) return `${absent} It holds those from GPUs 0 to ${routes.senders - 1}.`;
    const before = (node) => node + routes.back_step[src * routes.nodes + node];
    const steps = [];
    for (let to = dst; to !== src; to = steps[0].from) {
      if (before(to) === to) return none;
      const hb = before(to) >= gpus;
      steps.unshift({ from: hb ? before(before(to)) : before(to), to, hb });
    }
    return steps;
  }

  const [from, to] = [src, dst].map((gpu) => routes.class_of_domain[domain(gpu)] * size + (gpu % size));
  if (from < 0 || to < 0) return absent;
  const entry = from * routes.cells + to;
  if (routes.leaves_by[entry] < 0) return none;
  const stops = [
    src,
    domain(src) * size + routes.leaves_by[entry],
    ...(routes.through[entry] ?? []),
    domain(dst) * size + routes.arrives_by[entry],
    dst,
  ];
  return stops
    .slice(1)
    .map((stop, at) => ({ from: stops[at], to: stop, hb: at % 2 === 0 }))
    .filter((step) => step.from !== step.to);
}

// How many tiers a step climbs: up to the first group that holds both its ends.
function climbOf(map, { from, to }) {
  return 1 + map.group_of_place.findIndex((group) => group[map.place_of_gpu[from]] === group[map.place_of_gpu[to]]);
}

function describe(fabric, steps) {
  const words = [`GPU ${steps[0].from}`];
  for (const step of steps) {
    if (step.hb) words.push("HB domain");
    else if (fabric.map.tier_names) {
      const up = fabric.map.tier_names.slice(0, climbOf(fabric.map, step));
      words.push(...up, ...up.reverse().slice(1));
    }
    words.push(`GPU ${step.to}${step !== steps.at(-1) && fabric.map.tier_names ? " (relay)" : ""}`);
  }
  const spreads = fabric.policy === "optimal" && steps.some((step) => !step.hb);
  return `${words.join(" → ")}.${spreads ? " Under the optimal policy, heavy traffic also spreads over other ways." : ""}`;
}

function routeTraces(fabric, steps) {
  const { map } = fabric;
  const strokes = [];
  let side = 0; // 0 until the first network step, 1 after it
  const pointOf = (gpu) => (map.xyz ? map.xyz[map.spot_of_gpu[gpu]] : [map.x[side][map.spot_of_gpu[gpu]], map.gpu_y]);
  const stops = [{ gpu: steps[0].from, point: pointOf(steps[0].from) }];
  for (const step of steps) {
    const [start, leaving] = [pointOf(step.from), side];
    if (!step.hb) side = 1 - side;
    const end = pointOf(step.to);
    stops.push({ gpu: step.to, point: end });
    if (map.xyz) strokes.push([start, end]);
    else if (step.hb) strokes.push([start, [start[0], map.domain_y], [end[0], map.domain_y], end]);
    else {
      const tiers = climbOf(map, step);
      strokes.push(...map.climbs[leaving][map.spot_of_gpu[step.from]].slice(0, tiers).flat());
      strokes.push(...map.climbs[side][map.spot_of_gpu[step.to]].slice(0, tiers).flat());
      if (map.bridge_y) strokes.push([start, end].map(([x]) => [x, map.bridge_y[tiers - 1]]));
    }
  }
  const trace = (points, style) => ({
    type: map.xyz ? "scatter3d" : "scatter",
    ...Object.fromEntries([...(map.xyz ? "xyz" : "xy")].map((axis, at) => [axis, points.map((point) => point?.[at] ?? null)])),
    showlegend: false,
    hoverinfo: "skip",
    ...style,
  });
  const line = strokes.flatMap((stroke) => [...stroke, null]);
  const ends = [stops[0], stops.at(-1)];
  return [
    ...(map.xyz ? [] : [trace(line, { mode: "lines", line: { color: "white", width: 6 } })]),
    trace(line, { name: "route", mode: "lines", line: { color: "#000000", width: map.xyz ? 10 : 3 } }),
    trace(
      stops.map((stop) => stop.point),
      {
        name: "route stops",
        mode: "markers",
        marker: {
          size: map.xyz ? 7 : 11,
          color: stops.map((stop) => (ends.includes(stop) ? "#000000" : "white")),
          line: { color: stops.map((stop) => (ends.includes(stop) ? "white" : "#000000")), width: 2 },
        },
        hoverinfo: "text",
        hovertext: stops.map((stop) => `GPU ${stop.gpu}`),
      },
    ),
  ];
}

scripts.topology = async (card, fabrics) => {
  const most = Math.max(...fabrics.map((fabric) => fabric.gpus)) - 1;
  const inputs = [card.numberControl("Route from GPU", most, pick), card.numberControl("to GPU", most, pick)];
  const clear = () => (inputs.forEach((input) => (input.value = "")), pick());
  card.controls.append(element("button", { onclick: clear }, "Clear route"));
  const anyOpens = fabrics.some((fabric) => Object.keys(fabric.scenes).length);

  const panels = fabrics.map((fabric, at) => {
    const [plot, whole] = [card.plots[at], card.figures[at]];
    const trail = element("div", { className: anyOpens ? "trail" : "" });
    const words = element("p", { className: "route" });
    plot.before(trail);
    plot.after(words);
    let opened = [];

    function show(keys) {
      opened = keys;
      const titles = Object.keys(fabric.scenes).length ? ["whole fabric", ...keys.map((key) => fabric.scenes[key].title)] : [];
      trail.replaceChildren(
        ...titles.map((title, depth) =>
          element("button", { disabled: depth === keys.length, onclick: () => show(keys.slice(0, depth)) }, title),
        ),
      );
      const picked = !keys.length && inputs.every((input) => input.value !== "");
      const steps = picked ? stepsOf(fabric, ...inputs.map((input) => Number(input.value))) : "";
      words.textContent = Array.isArray(steps) ? describe(fabric, steps) : steps;
      const { data, layout } = keys.length ? fabric.scenes[keys.at(-1)].figure : whole;
      const route = Array.isArray(steps) ? routeTraces(fabric, steps) : [];
      const faded = data.map((trace) => (route.length && trace.name === "links" ? { ...trace, opacity: 0.35 } : trace));
      return card.draw(at, { data: [...faded, ...route], layout: { ...layout, uirevision: `at ${keys}` } });
    }

    plot.on("plotly_click", ({ points }) => {
      const key = points[0].customdata;
      // Not from inside the event: a 3D scene raises it while it draws.
      if (Object.hasOwn(fabric.scenes, key)) setTimeout(() => opened.includes(key) || show([...opened, key]));
      else if (key?.startsWith?.("gpu ")) setTimeout(pickNext, 0, key.slice(4));
    });
    return show;
  });

  function pick() {
    return Promise.all(panels.map((show) => show([])));
  }

  function pickNext(gpu) {
    const second = inputs[0].value !== "" && inputs[1].value === "";
    if (inputs.some((input, at) => input.value === gpu && at === Number(!second))) return; // the same click again
    [inputs[0].value, inputs[1].value] = second ? [inputs[0].value, gpu] : [gpu, ""];
    if (second) pick();
  }
  await pick();
};
