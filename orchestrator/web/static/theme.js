// Runs before the first paint, so that a chosen theme never flashes the other.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
