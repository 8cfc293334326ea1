/**
 * The trivial job, which cronce's Node worker and the peers share. It only checks that its payload arrived.
 * @param {unknown} payload
 */
export async function doNothing(payload) {
  if (!Object.hasOwn(Object(payload), "id")) throw new Error("the payload has no id");
}
