"use strict";
// From COCO's compressed RLE to SVG outlines.

function runLengths(text) {
  const lengths = [];
  for (let at = 0; at < text.length; ) {
    let value = 0, shift = 0, code;
    do {
      code = text.charCodeAt(at++) - 48;
      value |= (code & 31) << shift;
      shift += 5;
    } while (code & 32);
    if (code & 16) value |= -1 << shift;
    lengths.push(value + (lengths.length > 2 ? lengths[lengths.length - 2] : 0));
  }
  return lengths;
}

// For each column that the mask touches, the rows at which it starts and ends in turn.
function columnsOf(text, height) {
  const columns = new Map();
  let end = 0;
  runLengths(text).forEach((length, k) => {
    let start = end;
    end += length;
    while (k % 2 && start < end) {
      const x = Math.floor(start / height), stop = Math.min(end, (x + 1) * height);
      if (!columns.has(x)) columns.set(x, []);
      columns.get(x).push(start - x * height, stop - x * height);
      start = stop;
    }
  });
  return columns;
}

// `path` is closed loops along the pixels' edges, to fill by the even-odd rule. `centre` lies inside the mask.
function outline(text, height) {
  const columns = columnsOf(text, height), stride = height + 1, neighbours = new Map();
  const link = (a, b) => {
    for (const [from, to] of [[a, b], [b, a]]) {
      if (!neighbours.has(from)) neighbours.set(from, []);
      neighbours.get(from).push(to);
    }
  };
  const runs = [];
  let area = 0;
  for (const [x, rows] of columns) {
    rows.forEach((y, k) => {
      link(x * stride + y, (x + 1) * stride + y);
      if (k % 2) runs.push({ x, y: (y + rows[k - 1]) / 2, upTo: (area += y - rows[k - 1]), length: y - rows[k - 1] });
    });
    for (const border of columns.has(x + 1) ? [x] : [x, x + 1]) {
      const ends = [...(columns.get(border - 1) ?? []), ...(columns.get(border) ?? [])].sort((a, b) => a - b);
      for (let k = 0; k < ends.length; k += 2) {
        if (ends[k] < ends[k + 1]) link(border * stride + ends[k], border * stride + ends[k + 1]);
      }
    }
  }
  let path = "";
  for (const [first, open] of neighbours) {
    if (!open.length) continue;
    const corners = [];
    for (let at = first; neighbours.get(at).length; ) {
      corners.push(`${Math.floor(at / stride)} ${at % stride}`);
      const next = neighbours.get(at).pop(), back = neighbours.get(next);
      back.splice(back.indexOf(at), 1);
      at = next;
    }
    path += `M${corners.join(" ")}Z`;
  }
  const middle = runs.find((run) => run.upTo >= area / 2)?.x;
  const [centre] = runs.filter((run) => run.x === middle).sort((a, b) => b.length - a.length);
  return { path, area, centre };
}
