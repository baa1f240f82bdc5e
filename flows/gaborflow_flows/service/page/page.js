// Names and reasons are only ever put in as text, never as markup.

const SHOWN = 24; // people at a time
const $ = (selector) => document.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;
const sentence = (text) => text[0].toUpperCase() + text.slice(1);

let people = [];
let photograph = null; // the one whose answer is awaited or shown
let portraits = new AbortController(); // of the requests for the people's faces

async function ask(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  if (response.status === 401) askForToken(sentence(`${detail}.`));
  throw new Error(detail);
}

const askJson = async (path, options) => (await ask(path, options)).json();

function say(status, text, isFault = false) {
  $(status).textContent = text;
  $(status).classList.toggle("fault", isFault);
}

async function draw(image, response) {
  image.src = URL.createObjectURL(await response.blob());
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
}

// Signing in

function askForToken(reason) {
  sessionStorage.removeItem("token");
  $("#signed-in").hidden = true;
  $("#sign-in").hidden = false;
  $("#model").textContent = "";
  say("#sign-in-status", reason, true);
  $("#token").focus();
}

async function start() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked) {
    sessionStorage.setItem("token", linked);
    history.replaceState(null, "", location.pathname);
  }
  if (!sessionStorage.getItem("token")) return askForToken("");
  await showGallery();
  if (!sessionStorage.getItem("token")) return; // it was refused
  $("#sign-in").hidden = true;
  $("#signed-in").hidden = false;
  $("#photograph").focus();
}

$("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = $("#token").value.trim();
  event.target.reset();
  if (/[^ -~]/.test(token)) return askForToken("The token is wrong."); // no header could carry it
  sessionStorage.setItem("token", token);
  start();
});

// The model and its people

async function showGallery() {
  try {
    const [model, gallery] = await Promise.all([askJson("model"), askJson("people")]);
    const made = new Date(model.created).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
    const size = `${count(model.images, "image")} of ${count(model.people, "person", "people")}`;
    $("#model").textContent = `Model ${model.name} · ${model.recipe} recipe · ${size} · ${made}`;
    people = gallery.people;
    showPeople();
  } catch (error) {
    $("#people").replaceChildren();
    say("#people-status", error.message, true);
  }
}

function showPeople() {
  portraits.abort();
  portraits = new AbortController();
  const wanted = $("#search").value.trim().toLowerCase();
  const found = people.filter(({ label }) => label.toLowerCase().includes(wanted));
  const cards = found.slice(0, SHOWN).map(({ label, images }) => card(label, count(images, "image"), null, portraits.signal));
  $("#people").replaceChildren(...cards);
  if (found.length > SHOWN) say("#people-status", `These are the first ${SHOWN} of ${count(found.length, "person", "people")}.`);
  else say("#people-status", found.length ? "" : "Nobody has that name.");
}

function card(label, note, image, signal) {
  const person = copyOf("#person");
  const words = label.split(/(?<=_)/); // a line may break after an underscore
  person.querySelector("bdi").append(...words.flatMap((word) => [word, document.createElement("wbr")]));
  person.querySelector("span").textContent = note;
  ask(`face?${new URLSearchParams(image ? { label, image } : { label })}`, { signal })
    .then((response) => draw(person.querySelector("img"), response))
    .catch((error) => (person.querySelector("img").title = error.message));
  return person;
}

$("#search").addEventListener("input", showPeople);

// Identifying

async function identify(file) {
  photograph = file;
  const options = { method: "POST", body: new FormData() };
  options.body.append("image", file);
  $("#answer").hidden = true;
  say("#identify-status", "Looking…");
  try {
    const { results, threshold } = await askJson("identify", options);
    const preview = await ask("preview", options);
    if (photograph !== file) return;
    await draw($("#picture img"), preview);
    showAnswer(results, threshold, ["Width", "Height"].map((side) => Number(preview.headers.get(`Picture-${side}`))));
    showGallery();
  } catch (error) {
    if (photograph === file) say("#identify-status", error.message, true);
  }
}

function showAnswer(results, threshold, [width, height]) {
  const faces = results.filter(({ matches }) => matches.length);
  $("#picture").style.maxWidth = `min(${Math.max(2 * width, 160)}px, ${(26 * width) / height}rem)`;
  $("#boxes").replaceChildren(...faces.map((face, n) => boxOf(face, n + 1, width, height)));
  $("#faces").replaceChildren(...faces.map((face, n) => entryOf(face, n + 1)));
  $("#answer").hidden = false;
  const named = faces.filter(({ label }) => label !== null).length;
  const rule = threshold === null
    ? "This model has no threshold for strangers, so every face gets the nearest name."
    : `A name needs a distance within ${threshold.toPrecision(3)}.`;
  say("#identify-status", faces.length ? `${count(faces.length, "face")}, ${named} named. ${rule}` : sentence(`${results[0].reason}.`));
}

const nameOf = ({ label, reason }) => label ?? sentence(reason.split(":")[0]);
const kindOf = ({ label }) => (label === null ? "unnamed" : "named");

function boxOf(face, number, width, height) {
  const [x, y, across, down] = face.box ?? [0, 0, width, height];
  const share = (part, whole) => `${(100 * part) / whole}%`;
  const box = document.createElement("div");
  box.className = `box ${kindOf(face)}`;
  Object.assign(box.style, { left: share(x, width), top: share(y, height), width: share(across, width), height: share(down, height) });
  box.appendChild(document.createElement("span")).textContent = face.label === null ? number : `${number} ${face.label}`;
  return box;
}

function entryOf(face, number) {
  const entry = copyOf("#face");
  const doubt = face.reason?.split(": ").slice(1).join(": ");
  entry.className = kindOf(face);
  entry.querySelector(".number").textContent = number;
  entry.querySelector("bdi").textContent = nameOf(face);
  entry.querySelector("p").textContent = `${doubt ? `${sentence(doubt)}. ` : ""}Nearest in the gallery:`;
  entry.querySelector("ul").append(...face.matches.map(({ label, distance, image }) => card(label, distance.toPrecision(3), image)));
  return entry;
}

$("#photograph").addEventListener("change", ({ target }) => {
  if (target.files.length) identify(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});

// A photograph may be dropped anywhere but on the enrolment's own field.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (event.target === $("#images") || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("#drop").classList.toggle("over", type === "dragover");
    if (type === "drop" && !$("#signed-in").hidden) identify(event.dataTransfer.files[0]);
  });
}

// Enrolling

$("#enroll").addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target;
  if (form.ariaBusy === "true") return;
  const body = new FormData(form);
  form.ariaBusy = "true";
  say("#enroll-status", "Enrolling… If a training run is under way, this waits for it.");
  try {
    await ask("enroll", { method: "POST", body });
    form.reset();
    $("#force").hidden = true;
    await showGallery();
    say("#enroll-status", `Enrolled ${body.get("label")}.`);
  } catch (error) {
    $("#force").hidden = false;
    say("#enroll-status", error.message, true);
  } finally {
    form.ariaBusy = "false";
  }
});

addEventListener("hashchange", start);
start();
