/*
 * The library is built with hidden visibility: a function leaves it only if it is marked here.
 * exports.map then gives it its symbol version.
 */
#pragma once

#define ADV_EXPORT __attribute__((visibility("default")))
