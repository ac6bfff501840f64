// Helps to tick dead letters: a box for the whole page, a count, Shift for a range, and the arrow keys.
"use strict";

{
  const form = document.getElementById("events");
  const boxes = [...form.querySelectorAll("input[name=id]")];
  const all = document.getElementById("select-all");
  let anchor = null;

  const showCount = () => {
    const ticked = boxes.filter((box) => box.checked).length;
    all.checked = ticked > 0 && ticked === boxes.length;
    all.indeterminate = ticked > 0 && !all.checked;
    document.getElementById("selected").textContent = ticked > 0 ? `${ticked} selected` : "Select all";
  };

  form.addEventListener("click", ({ target, shiftKey }) => {
    if (target === all) {
      for (const box of boxes) box.checked = all.checked;
    } else if (boxes.includes(target)) {
      const ends = [boxes.indexOf(shiftKey && anchor ? anchor : target), boxes.indexOf(target)];
      for (const box of boxes.slice(Math.min(...ends), Math.max(...ends) + 1)) box.checked = target.checked;
      anchor = target;
    } else {
      return;
    }
    showCount();
  });

  form.addEventListener("keydown", (event) => {
    const column = [all, ...boxes];
    const at = column.indexOf(event.target);
    // Enter leads to the group of buttons and not to one of them, which a key that is held down would then press.
    const next = { ArrowDown: column[at + 1], ArrowUp: column[at - 1], Enter: form.querySelector(".for-selected") }[event.key];
    if (at >= 0 && next) {
      event.preventDefault();
      next.focus();
    }
  });

  all.closest("label").hidden = false;
}
