// The script beside this file is the npm package's `dist/idiomorph.min.js`, unchanged. It defines one global.
declare const Idiomorph: typeof import("idiomorph").Idiomorph;
